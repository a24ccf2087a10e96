//! `run` and `jobs`, as a person and a script use them.

use std::process::Stdio;

use serde_json::{Value, json};
use test_kit::{eventually, free_port};
use tokio::io::AsyncWriteExt;

use crate::harness::{Forge, printed};

#[tokio::test]
async fn run_shows_progress_prints_the_answer_and_tells_the_outcome() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run| {
        run.use_tool("save", "{}", "saved");
        run.say(format!("You said: {}", run.prompt()));
    });

    let done = forge.cli(&["run", "Writer", "hello"]).await;
    assert_eq!((done.code, &*done.stdout), (0, "You said: hello\n"), "{done:?}");
    assert!(done.stderr.contains("save succeeded"), "{done:?}");

    let terms = ["--required-tools", "publish", "--max-retries", "1", "--json"];
    let failed = forge.cli(&[&["run", "Writer", "hello"][..], &terms].concat()).await;
    let job: Value = serde_json::from_str(&failed.stdout).unwrap();
    assert_eq!((failed.code, &job["retryCount"]), (3, &json!(1)), "{failed:?}");
    assert!(failed.stderr.contains("missing_tool: ended with no successful call of publish"));

    let mut piped = forge.cli_command(&["run", "Writer"]);
    let mut piped = piped.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all("\u{FEFF}café".as_bytes()).await.unwrap();
    assert_eq!(piped.wait_with_output().await.unwrap().stdout, "You said: café\n".as_bytes());
}

#[tokio::test]
async fn run_follows_its_job_through_a_restart_to_an_abort() {
    let mut forge = Forge::start_with(|command| command.port(free_port())).await;
    forge.chat.agent("Slow", async |run| run.hang().await);
    let arguments = ["run", "Slow", "wait", "--no-wait"];
    let id = forge.cli(&arguments).await.stdout.trim().to_owned();
    let mut watch = forge.cli_command(&["jobs", "watch", &id]);
    let mut watch = watch.stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = tokio::io::BufReader::new(watch.stderr.take().unwrap());
    let mut lines = tokio::io::AsyncBufReadExt::lines(&mut progress);
    while lines.next_line().await.unwrap().unwrap() != "attempt 1 started" {}

    forge.service.restart().await.unwrap();
    assert_eq!(forge.cli(&["jobs", "abort", &id, "--reason", "enough"]).await.code, 0);
    while let Some(line) = lines.next_line().await.unwrap() {
        assert_ne!(line, "attempt 1 started");
    }
    assert_eq!(watch.wait().await.unwrap().code(), Some(4));
}

#[tokio::test]
async fn jobs_are_tables_for_people_and_json_for_scripts() {
    const HOSTILE: &str = "red \u{1b}[31m\u{9b}2J\nsecond line";
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run| run.say(HOSTILE));
    let id = forge.spawn("Writer", json!({ "convoName": HOSTILE, "project": "A&B=C" })).await;
    forge.ended(&id).await;

    let table = forge.cli(&["jobs", "--project", "A&B=C"]).await.stdout;
    assert!(table.starts_with("JOB ") && table.lines().count() == 2, "{table}");
    let shown = forge.cli(&["jobs", "show", &id, "--messages"]).await.stdout;
    assert!(
        shown.contains("Status        completed") && shown.contains("[assistant] red"),
        "{shown}"
    );
    assert!(!(table + &shown).contains(['\u{1b}', '\u{9b}']));

    let listed = forge.cli(&["jobs", "list", "--status", "completed", "--json"]).await;
    assert_eq!(serde_json::from_str::<Value>(&listed.stdout).unwrap()["jobs"][0]["title"], HOSTILE);
}

#[tokio::test]
async fn an_approval_is_answered_from_the_command_line() {
    let forge = Forge::start().await;
    forge.chat.agent("Careful", async |run| {
        run.say(run.ask_approval("deploy", "{}", "deployed").await.to_string());
    });
    let id = forge.spawn("Careful", json!({})).await;
    eventually("the job waits", async || {
        forge.cli(&["jobs", "show", &id]).await.stdout.contains("Approval ").then_some(())
    })
    .await;
    assert_eq!(forge.cli(&["jobs", "approve", &id]).await.stdout, "Approved.\n");
    assert_eq!(forge.ended(&id).await["result"], "true");
}

#[tokio::test]
async fn an_error_names_its_cure() {
    let mut forge = Forge::start().await;
    for (arguments, code, cure) in [
        (&["run", "Nobody", "hello"][..], 1, "There is no agent `Nobody`"),
        (&["jobs", "watch", "a/b?c"], 1, "You have no job `a/b?c`"),
        (&["jobs", "--api-key", "wrong"], 1, "FORGE_API_KEY"),
        (&["jobs", "--url", "localhost:8080"], 2, "http://"),
        (&["jobs", "prune", "--older-than", "30"], 2, "a unit"),
        (&["jobs", "prune", "--older-than", "6M"], 2, "minutes or months"),
    ] {
        let refused = forge.cli(arguments).await;
        assert!(refused.code == code && refused.stderr.contains(cure), "{refused:?}");
    }
    forge.service.kill().await;
    let down = printed(&mut forge.cli_command(&["jobs"])).await;
    assert!(down.code == 1 && down.stderr.contains("set FORGE_URL"), "{down:?}");
}
