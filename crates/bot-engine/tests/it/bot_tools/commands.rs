use std::fs;

use bot_engine::ModelSettings;
use bot_engine::tools::ToolSettings;
use serde_json::json;
use test_kit::eventually;

use super::Workshop;

async fn listing(commands: &str, seconds: u32) -> Workshop {
    let settings = ToolSettings {
        commands: Some(commands.into()),
        command_seconds: seconds.try_into().unwrap(),
        command_env: vec!["CARGO_PKG_NAME".into()],
        ..ToolSettings::default()
    };
    Workshop::with(settings, ModelSettings::default()).await
}

/// Waits until the process whose id a script wrote to the file `pid` has ended.
pub(super) async fn until_dead(pid_file: &std::path::Path) {
    let stat = format!("/proc/{}/stat", fs::read_to_string(pid_file).unwrap().trim());
    let is_alive = || fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z "));
    eventually("the process to end", async || (!is_alive()).then_some(())).await;
}

#[tokio::test]
async fn only_listed_commands_run_with_no_shell_and_a_clean_environment() {
    assert!(Workshop::new().await.tools.toolbox().get("run_command").is_none());
    let shop = listing("env=env; echo=echo $HOME *; ls=ls; missing=./none", 600).await;
    let output = async |arguments| shop.call("run_command", arguments).await["output"].to_string();

    let environment = output(json!({ "name": "env" })).await;
    assert!(environment.contains("CARGO_PKG_NAME=") && !environment.contains("CARGO_MANIFEST_DIR"));
    assert_eq!(output(json!({ "name": "echo", "args": ["x"] })).await, r#""$HOME *\n""#);
    assert!(output(json!({ "name": "ls", "folder": "Operations" })).await.contains("Projects"));
    shop.refuses("run_command", json!({ "name": "ls -a" }), "one of: echo, env, ls").await;
    shop.refuses("run_command", json!({ "name": "ls", "folder": ".." }), "outside the repo").await;
    shop.refuses("run_command", json!({ "name": "missing" }), "could not run `./none`").await;
}

#[tokio::test]
async fn a_failure_gives_both_ends_of_its_output_and_leaves_nothing_running() {
    let shop = listing("build=sh build.sh", 600).await;
    shop.save("build.sh", "sleep 900 & echo $! > pid; seq 200000; echo broken >&2; exit 3").await;
    let said =
        shop.refuses("run_command", json!({ "name": "build" }), "exit status: 3).\n1\n2\n").await;
    assert!(said.ends_with("200000\nbroken\n") && said.contains("left out") && said.len() < 34_000);
    until_dead(&shop.path("pid")).await;
}

#[tokio::test]
async fn the_deadline_kills_what_a_command_started() {
    let shop = listing("build=sh build.sh", 1).await;
    shop.save("build.sh", "sleep 900 & echo $! > pid; echo begun; wait").await;
    eventually("a run that got as far as its child", async || {
        let said =
            shop.refuses("run_command", json!({ "name": "build" }), "killed after 1 s").await;
        said.contains("begun").then_some(())
    })
    .await;
    until_dead(&shop.path("pid")).await;
}
