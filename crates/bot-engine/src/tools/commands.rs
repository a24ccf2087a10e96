//! `run_command`: one of the operator's commands, word for word, in a folder of the repo.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use agent_tools::{Tool, ToolError};
use forge_repo::Repo;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{ToolSettings, process};
use crate::ToolContext;

const MAX_AT_ONCE: usize = 4;
/// How much of each end of the output is kept. A build's first error is near the start, and its
/// verdict at the end.
const KEPT_BYTES: usize = 16 << 10;

struct Commands {
    repo: Repo,
    listed: BTreeMap<String, Vec<String>>,
    variables: Vec<String>,
    deadline: Duration,
    turns: Semaphore,
}

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The command's name. It takes no arguments.
    name: String,
    /// The folder to run it in, from the repo's root. The default is the root.
    folder: Option<String>,
}

/// `None` if the operator lists no command.
pub(super) fn tool(
    repo: &Repo,
    listed: BTreeMap<String, Vec<String>>,
    settings: &ToolSettings,
) -> Option<Tool<ToolContext>> {
    if listed.is_empty() {
        return None;
    }
    let commands = Arc::new(Commands {
        repo: repo.clone(),
        listed,
        variables: settings.command_env.clone(),
        deadline: settings.command_deadline(),
        turns: Semaphore::new(MAX_AT_ONCE),
    });
    let description = format!("Runs a command and gives its output. One of: {}.", commands.names());
    Some(super::tool(&commands, "run_command", &description, Commands::call).destructive())
}

impl Commands {
    fn names(&self) -> String {
        self.listed.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
    }

    /// A command that fails is an error, so that `required_tools` can demand a passing build.
    async fn call(self: Arc<Self>, _: ToolContext, input: Input) -> Result<Value, ToolError> {
        let name = input.name.trim();
        let Some([program, arguments @ ..]) = self.listed.get(name).map(Vec::as_slice) else {
            let names = self.names();
            return Err(ToolError::new(format!(
                "There is no command `{name:.100}`. Give one of: {names}."
            )));
        };
        let folder =
            self.repo.resolve(&input.folder.unwrap_or_default()).map_err(ToolError::new)?;
        if !folder.absolute.is_dir() {
            return Err(ToolError::new(format!("`{}` is not a folder.", folder.relative)));
        }
        let busy = |_| ToolError::new("Too many other commands are running. Try again later.");
        let _turn = timeout(self.deadline, self.turns.acquire()).await.map_err(busy)?;

        let mut output = Output::default();
        let running = self.run(program, arguments, &folder.absolute, &mut output);
        let trouble = match timeout(self.deadline, running).await {
            Ok(Ok(status)) if status.success() => return Ok(json!({ "output": output.text() })),
            Ok(Ok(status)) => format!("failed ({status})"),
            Ok(Err(error)) => format!("could not run `{program}`: {error}"),
            Err(_) => format!("was killed after {} s", self.deadline.as_secs()),
        };
        Err(ToolError::new(format!("`{name}` {trouble}.\n{}", output.text())))
    }

    async fn run(
        &self,
        program: &str,
        arguments: &[String],
        folder: &Path,
        output: &mut Output,
    ) -> io::Result<ExitStatus> {
        // One pipe for both streams keeps their lines in order.
        let (reader, writer) = io::pipe()?;
        let mut command = process::clean_command(program, &self.variables);
        command.args(arguments).current_dir(folder).stdin(Stdio::null());
        command.stdout(writer.try_clone()?).stderr(writer);
        let (mut child, group) = process::spawn(command)?;
        let ending = async move {
            let status = child.wait().await;
            // What it left in the background would hold the pipe open.
            drop(group);
            status
        };
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        Ok(tokio::try_join!(ending, output.read(reader))?.0)
    }
}

/// The two ends of a stream.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    left_out: usize,
}

impl Output {
    async fn read(&mut self, mut reader: pipe::Receiver) -> io::Result<()> {
        self.bytes.reserve(4 * KEPT_BYTES);
        while reader.read_buf(&mut self.bytes).await? > 0 {
            if self.bytes.len() > 2 * KEPT_BYTES {
                self.left_out += self.bytes.drain(KEPT_BYTES..self.bytes.len() - KEPT_BYTES).len();
            }
        }
        Ok(())
    }

    fn text(&self) -> String {
        let text = String::from_utf8_lossy;
        if self.left_out == 0 {
            return text(&self.bytes).into_owned();
        }
        let (head, tail) = self.bytes.split_at(KEPT_BYTES);
        format!("{}\n[{} bytes left out]\n{}", text(head), self.left_out, text(tail))
    }
}
