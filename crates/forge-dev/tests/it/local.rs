//! `cargo run`, as a person meets it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tempfile::{NamedTempFile, tempdir};
use test_kit::librechat::{Run, ScriptedLibreChat};
use test_kit::model::{MODEL_NAME, Reply, ScriptedModel};
use test_kit::{McpClient, eventually, free_port, http_client};

use crate::FORGE_DEV;

struct CargoRun {
    process: Child,
    output: NamedTempFile,
}

impl CargoRun {
    /// Waits until the program serves, or has exited.
    async fn in_folder(folder: &Path, port: u16) -> Result<Self> {
        let output = NamedTempFile::new()?;
        let file = File::create(&output)?;
        let kept = std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME");
        let mut command = Command::new(FORGE_DEV);
        command.current_dir(folder).env_clear().envs(kept).env("PORT", port.to_string());
        let process = command.stdout(file.try_clone()?).stderr(file).spawn()?;
        let mut run = Self { process, output };
        eventually("the program to serve or exit", async || {
            let has_exited = run.process.try_wait().is_ok_and(|status| status.is_some());
            (has_exited || run.output().contains("Press Ctrl-C")).then_some(())
        })
        .await;
        Ok(run)
    }

    fn output(&self) -> String {
        fs::read_to_string(&self.output).expect("the output is text")
    }

    #[track_caller]
    fn assert_printed(&self, text: &str) {
        assert!(self.output().contains(text), "no {text:?} in:\n{}", self.output());
    }

    /// The address that it printed after `label`.
    fn url(&self, label: &str) -> String {
        self.assert_printed(label);
        let output = self.output();
        let url = output.lines().find_map(|line| line.trim().strip_prefix(label));
        url.expect("the label begins a line").trim().to_owned()
    }

    /// Sends `signal`, and waits until the program and all that it started are gone.
    async fn end_with(mut self, signal: Signal) -> Result<ExitStatus> {
        let started = descendants(self.process.id());
        assert!(started.len() >= 4, "Postgres and three services should run: {started:?}");
        kill(Pid::from_raw(self.process.id().cast_signed()), signal)?;
        eventually("every process to end", async || {
            let status = self.process.try_wait().transpose()?;
            started.iter().all(|pid| parent_of(*pid).is_none()).then_some(status)
        })
        .await
        .map_err(Into::into)
    }

    /// What it printed before it failed.
    fn failure(mut self) -> Result<String> {
        let has_failed = self.process.try_wait()?.is_some_and(|status| !status.success());
        assert!(has_failed, "it did not fail:\n{}", self.output());
        Ok(self.output())
    }
}

impl Drop for CargoRun {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `None` if the process has ended.
fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok()
}

fn descendants(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").expect("/proc lists the processes").flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let children = pids.filter(|other| parent_of(*other) == Some(pid));
    children.flat_map(|child| descendants(child).into_iter().chain([child])).collect()
}

async fn count_jobs(run: &CargoRun) -> Result<usize> {
    let listing = McpClient::new(run.url("MCP, jobs")).call("list_jobs", json!({})).await?;
    Ok(listing["jobs"].as_array().map_or(0, Vec::len))
}

fn write_env(folder: &Path, librechat: &ScriptedLibreChat, more: &str) -> Result<()> {
    let lines = librechat.env().map(|(name, value)| format!("{name}={value}\r\n")).concat();
    Ok(fs::write(folder.join(".env"), format!("\u{feff}{more}\r\n{lines}"))?)
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
async fn the_tour_runs_and_keeps_serving_apart_from_real_work() -> Result<()> {
    let folder = tempdir()?;
    fs::write(folder.path().join(".env"), "FORGE_DB_URL=not-for-the-tour\nLIBRECHAT_URL=\n")?;
    let tour = CargoRun::in_folder(folder.path(), 0).await?;
    for text in ["SCRIPTED", "fresh conversation", "same conversation", "kill -9", "🚫"] {
        tour.assert_printed(text);
    }
    assert_eq!(count_jobs(&tour).await?, 5);
    let discovery = McpClient::new(tour.url("MCP, discovery"));
    assert!(discovery.call_text("list_departments", json!({})).await.contains("Operations"));
    let dashboard = http_client().get(tour.url("Dashboard")).send().await?.text().await?;
    assert!(dashboard.contains("Deploy the website"), "{dashboard}");
    assert!(tour.end_with(Signal::SIGINT).await?.success());

    let librechat = ScriptedLibreChat::start().await?;
    write_env(folder.path(), &librechat, "")?;
    assert_eq!(count_jobs(&CargoRun::in_folder(folder.path(), 0).await?).await?, 0);
    Ok(())
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
async fn a_librechat_is_served_and_its_jobs_outlast_a_kill() -> Result<()> {
    let (folder, librechat) = (tempdir()?, ScriptedLibreChat::start().await?);
    librechat.agent("Writer", async |run: Run| run.say("Written."));
    write_env(folder.path(), &librechat, "FORGE_USER_AGENTS=Writer")?;
    let run = CargoRun::in_folder(folder.path(), 0).await?;
    run.assert_printed("Agents that it can run: 1");
    for label in ["MCP, jobs", "MCP, discovery"] {
        let url = run.url(label);
        run.assert_printed(&format!("url: {url}\n"));
        run.assert_printed(&format!("- '{}'", &url["http://".len()..url.len() - "/mcp".len()]));
    }
    let user = McpClient::new(run.url("MCP, jobs")).header("X-Forge-User", "someone");
    let job =
        user.call("spawn_agent", json!({"agent_id": "Writer", "task_prompt": "Write"})).await?;
    assert_eq!(job["summary"], "Written.");
    run.end_with(Signal::SIGKILL).await?;

    assert_eq!(count_jobs(&CargoRun::in_folder(folder.path(), 0).await?).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_model_gets_the_starter_repo_and_no_tour() -> Result<()> {
    let (folder, model) = (tempdir()?, ScriptedModel::start(async |_| Reply::text("Hello.")).await);
    let settings = format!("OPENAI_BASE_URL={}\nFORGE_MODEL={MODEL_NAME}", model.base_url());
    fs::write(folder.path().join(".env"), settings)?;
    let run = CargoRun::in_folder(folder.path(), 0).await?;
    assert!(!run.output().contains("SCRIPTED"));

    let order = json!({ "agent_id": "Forge Chat", "task_prompt": "Say hello" });
    let job = McpClient::new(run.url("MCP, jobs")).call("spawn_agent", order).await?;
    assert_eq!(job["summary"], "Hello.");
    Ok(())
}

#[tokio::test]
async fn a_taken_port_is_named() -> Result<()> {
    let port = free_port();
    let _taken = TcpListener::bind(("127.0.0.1", port))?;
    let output = CargoRun::in_folder(tempdir()?.path(), port - 1).await?.failure()?;
    assert!(output.contains(&format!("port {port}, which forge-spawn-mcp needs")), "{output}");
    Ok(())
}

#[tokio::test]
async fn a_faulty_env_file_is_explained_and_not_quoted() -> Result<()> {
    for (line, cause) in [
        ("# Forge\r\nLIBRECHAT_PASSWORD=open sesame\r\n", "line 2 of .env"),
        ("LIBRECHAT_PASSWORD=sesame", "LIBRECHAT_URL is not set"),
    ] {
        let folder = tempdir()?;
        fs::write(folder.path().join(".env"), line)?;
        let output = CargoRun::in_folder(folder.path(), 0).await?.failure()?;
        assert!(output.contains(cause) && !output.contains("sesame"), "{output}");
    }
    Ok(())
}
