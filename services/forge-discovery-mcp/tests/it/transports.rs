//! What an MCP client sees.

use std::process::Stdio;

use serde_json::{Value, json};
use test_kit::{McpClient, PATIENCE, Service, eventually, http_client};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use crate::{program, sample_repo};

#[tokio::test]
async fn http_serves_every_tool_to_a_client_with_the_key() {
    let repo = sample_repo();
    let command = Service::command(program()).env("FORGE_REPO", repo.path());
    let mut service = command.env("FORGE_API_KEY", "key").start().await.unwrap();
    let keyless = http_client().post(service.url("/mcp")).send().await.unwrap();
    assert_eq!(keyless.status(), 401);

    let client = McpClient::new(service.url("/mcp")).bearer("key");
    let tools = client.list_tools().await.unwrap();
    assert!(tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
    insta::assert_json_snapshot!("tools", tools);
    for (tool, arguments, pointer, expected) in [
        ("list_departments", json!({}), "/departments/0/summary", "Wins customers."),
        ("list_dept_projects", json!({"department": "sales"}), "/projects/0/phase", "Spec"),
        ("get_project", json!({"name": "launch"}), "/files/0/name", "Phase.md"),
        ("list_skills", json!({}), "/skills/0/description", "Writes a pitch"),
        ("get_skill", json!({"name": "Pitch"}), "/path", "Skills/pitch/SKILL.md"),
        ("find", json!({"query": "luanch"}), "/matches/0/name", "Launch"),
        ("search", json!({"query": "customer"}), "/results/0/heading", "Sales"),
    ] {
        let answer = client.call(tool, arguments).await.unwrap();
        assert_eq!(answer.pointer(pointer).unwrap(), expected, "{answer}");
    }
    assert_eq!(
        client.call_text("get_skill", json!({"name": "pich"})).await,
        "Error: no skill is named `pich`. Nearest matches: pitch"
    );

    std::fs::write(repo.path().join("Sales/Projects/Launch/Phase.md"), "Phase: Done").unwrap();
    eventually("the new phase", async || {
        let project = client.call("get_project", json!({"name": "Launch"})).await.unwrap();
        (project["finished"] == true).then_some(())
    })
    .await;
    assert!(service.terminate().await.success());
}

#[tokio::test]
async fn stdio_serves_a_desktop_client_until_it_leaves() {
    let repo = sample_repo();
    let mut command = Command::new(program());
    command.env_clear().args(["--stdio", "--repo"]).arg(repo.path()).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = command.spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "list_skills"}}),
    ] {
        input.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }
    let mut next = async || {
        let line = timeout(PATIENCE, output.next_line()).await.unwrap().unwrap().unwrap();
        serde_json::from_str::<Value>(&line).unwrap()
    };
    assert_eq!(next().await["result"]["serverInfo"]["name"], "forge-discovery");
    assert_eq!(next().await["result"]["structuredContent"]["skills"][0]["name"], "pitch");
    drop(input);
    assert!(timeout(PATIENCE, server.wait()).await.unwrap().unwrap().success());
}

#[tokio::test]
async fn a_missing_repo_stops_start_up_and_names_the_setting() {
    for (repo, expected) in
        [("", "set FORGE_REPO"), ("no-such-folder", "FORGE_REPO, no-such-folder")]
    {
        let failure =
            Service::command(program()).env("FORGE_REPO", repo).start().await.err().unwrap();
        assert!(format!("{failure:#}").contains(expected), "{failure:#}");
    }
}
