//! `chat`: a conversation in the terminal. Each line is a turn or a command.
//!
//! Answers go to standard output and all else to standard error, so it can be scripted as well.

use std::io::{BufRead, IsTerminal, Write, stderr, stdin};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use service_kit::CancellationToken;
use tokio::sync::mpsc;

use super::follow::{self, until_ended};
use super::{Client, ClientSettings, cell, interruptible, items, note, text};

const RECALLED_TURNS: u32 = 5;
const HELP: &str = "\
/approve [N] [note]  approve a gate; N is its number, if several are shown
/reject [N] [note]   reject one
/gates               show the open gates
/new                 begin another conversation
/quit                leave, as Ctrl-D does
A line that ends in \\ goes on in the next.";

#[derive(Debug, clap::Args)]
pub struct Chat {
    /// The bot to begin with [default: Forge Chat]
    bot: Option<String>,
    /// Go on with an earlier conversation
    #[arg(long, value_name = "ID", conflicts_with = "bot")]
    conversation: Option<String>,
    #[command(flatten)]
    client: ClientSettings,
}

struct Session {
    client: Client,
    first_bot: Option<String>,
    conversation: Option<String>,
    /// The gates as they were last shown. Only one of these can be answered.
    gates: Vec<Value>,
}

#[derive(Debug, PartialEq)]
enum Input<'a> {
    Message(&'a str),
    Answer { action: &'a str, number: Option<usize>, note: &'a str },
    Gates,
    New,
    Help,
    Quit,
}

impl Chat {
    pub(super) async fn run(self, stop: &CancellationToken) -> Result<ExitCode> {
        let Self { bot: first_bot, conversation, client } = self;
        let mut session =
            Session { client: Client::new(client)?, first_bot, conversation, gates: Vec::new() };
        let ended = interruptible(stop, session.converse()).await?;
        if let Some(id) = &session.conversation {
            note(&format!("\nTo go on: orchestrator chat --conversation {id}"));
        }
        Ok(ended)
    }
}

impl Session {
    async fn converse(&mut self) -> Result<()> {
        let is_typed = stdin().is_terminal();
        if is_typed {
            note("Type a message, or /help.");
        }
        self.recall().await?;
        self.show_gates(false).await?;

        let mut lines = read_lines();
        loop {
            if is_typed {
                let _ = write!(stderr(), "\nyou> ");
            }
            let Some(line) = lines.recv().await else { return Ok(()) };
            let outcome = match Input::parse(&line) {
                Input::Quit => return Ok(()),
                input => self.act(input).await,
            };
            match outcome {
                Err(error) if is_typed => note(&format!("error: {error:#}")),
                outcome => outcome?,
            }
        }
    }

    async fn act(&mut self, input: Input<'_>) -> Result<()> {
        let conversation = &self.conversation;
        let sent = match input {
            Input::Message("") | Input::Quit => return Ok(()),
            Input::Message(message) => {
                let bot = self.first_bot.as_ref().filter(|_| conversation.is_none());
                let body =
                    json!({ "message": message, "conversationId": conversation, "botId": bot });
                self.client.post(&["chat"], &body).await?
            }
            Input::Answer { action, number, note } => {
                let gate = cell(&self.shown_gate(number)?["id"]);
                let body =
                    json!({ "action": action, "note": note, "conversationId": conversation });
                self.client.post(&["chat", "gates", &gate], &body).await?
            }
            Input::Gates => return self.show_gates(true).await,
            Input::New => {
                self.conversation = None;
                return Ok(());
            }
            Input::Help => {
                note(HELP);
                return Ok(());
            }
        };
        self.conversation = Some(cell(&sent["conversationId"]));
        self.follow_turn(&cell(&sent["jobId"])).await?;
        self.show_gates(false).await
    }

    /// Shows how an earlier conversation ended, and follows its last turn if that still runs.
    async fn recall(&mut self) -> Result<()> {
        let Some(id) = &self.conversation else { return Ok(()) };
        let chat = self.client.get(&["chat", id], &json!({ "limit": RECALLED_TURNS })).await?;
        for turn in items(&chat["turns"]) {
            note(&format!("\nyou> {}", text(&turn["message"])));
            match turn["status"].as_str() {
                Some("running") => self.follow_turn(&cell(&turn["jobId"])).await?,
                Some("completed") => note(&text(&turn["answer"])),
                _ => note(&text(&turn["error"])),
            }
        }
        Ok(())
    }

    async fn follow_turn(&self, job_id: &str) -> Result<()> {
        let job = until_ended(&self.client, job_id, describe).await?;
        let (status, error) = (cell(&job["status"]), cell(&job["error"]));
        ensure!(status == "completed", "the turn is {status}: {error}");
        let chat = self.client.get(&["chat", job_id], &json!({ "limit": 1 })).await?;
        self.client.show(&job, |job| format!("{}> {}", cell(&chat["botId"]), text(&job["result"])));
        Ok(())
    }

    /// Unless `is_asked`, it shows them only if they are not the ones that were shown last.
    async fn show_gates(&mut self, is_asked: bool) -> Result<()> {
        let open = self.client.get(&["chat", "gates"], &json!({})).await?;
        let open = open["gates"].as_array().cloned().unwrap_or_default();
        if std::mem::replace(&mut self.gates, open) == self.gates && !is_asked {
            return Ok(());
        }
        for (number, gate) in (1..).zip(&self.gates) {
            let [phase, department, project] =
                ["phase", "department", "project"].map(|field| cell(&gate[field]));
            note(&format!("\n[gate {number}] {department}/{project} waits for you in {phase}."));
            if !gate["link"].is_null() {
                note(&format!("  Read {}", cell(&gate["link"])));
            }
            note(&format!("  Answer with /approve {number} or /reject {number}, and any note."));
        }
        if is_asked && self.gates.is_empty() {
            note("No gate is open.");
        }
        Ok(())
    }

    fn shown_gate(&self, number: Option<usize>) -> Result<&Value> {
        match (number, self.gates.as_slice()) {
            (_, []) => bail!("no open gate has been shown. Look with /gates"),
            (None, [gate]) => Ok(gate),
            (Some(number), gates) if (1..=gates.len()).contains(&number) => Ok(&gates[number - 1]),
            (_, gates) => bail!("give the gate's number, from 1 to {}", gates.len()),
        }
    }
}

impl<'a> Input<'a> {
    fn parse(line: &'a str) -> Self {
        let first_word = |text: &'a str| {
            let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            (word, rest.trim())
        };
        let line = line.trim_start_matches('\u{feff}').trim();
        let (word, rest) = first_word(line);
        // A path, such as /etc/hosts, is no command.
        let Some(command) = word.strip_prefix('/').filter(|it| it.chars().all(char::is_alphabetic))
        else {
            return Self::Message(line);
        };
        let action = match command.to_lowercase().as_str() {
            "approve" => "approve",
            "reject" => "reject",
            "gates" => return Self::Gates,
            "new" => return Self::New,
            "quit" | "exit" => return Self::Quit,
            _ => return Self::Help,
        };
        let (number, note) = first_word(rest);
        match number.parse() {
            Ok(number) => Self::Answer { action, number: Some(number), note },
            Err(_) => Self::Answer { action, number: None, note: rest },
        }
    }
}

fn describe(step: &Value) -> Option<String> {
    match step["type"].as_str()? {
        "attempt_started" | "completed" | "failed" | "aborted" => None,
        "tool_closed" if step["succeeded"] == true => None,
        // What a bot says before it waits for a child, or is sent back to work.
        "answer" => Some(text(&step["text"])),
        _ => follow::describe(step),
    }
}

/// A read of standard input cannot be cancelled, so it has a thread that ends with the process.
fn read_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut entry = String::new();
        for line in stdin().lock().split(b'\n').map_while(Result::ok) {
            entry += String::from_utf8_lossy(&line).trim_end_matches('\r');
            if entry.ends_with('\\') {
                entry.replace_range(entry.len() - 1.., "\n");
            } else if sender.blocking_send(std::mem::take(&mut entry)).is_err() {
                return;
            }
        }
        let _ = sender.blocking_send(entry);
    });
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_answers_a_gate() {
        let answer = |action, number, note| Input::Answer { action, number, note };
        for (line, input) in [
            (" /Approve ", answer("approve", None, "")),
            ("/approve 2  looks good", answer("approve", Some(2), "looks good")),
            ("/reject too vague", answer("reject", None, "too vague")),
            ("/aprove", Input::Help),
            ("yes, /approve", Input::Message("yes, /approve")),
            ("/etc/hosts is odd", Input::Message("/etc/hosts is odd")),
        ] {
            assert_eq!(Input::parse(line), input);
        }
    }
}
