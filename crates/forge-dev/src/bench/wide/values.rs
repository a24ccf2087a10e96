//! What the `$names` in the rows stand for. Each is made before the clock starts.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use test_kit::repo;
use tokio::time::sleep;
use uuid::Uuid;

use super::agents::prose;
use super::installation::{Installation, JSON};

const POLL: Duration = Duration::from_millis(5);

pub(super) struct Values<'a> {
    installation: &'a Installation,
    made: HashMap<String, String>,
}

impl<'a> Values<'a> {
    pub(super) fn new(installation: &'a Installation) -> Self {
        Self { installation, made: HashMap::new() }
    }

    /// Makes what `template` names. A name that begins with `new` is made again for each call.
    pub(super) async fn prepare(&mut self, template: &str) -> Result<()> {
        for (name, _) in template.split('$').skip(1).map(split_name) {
            if name.starts_with("new") || !self.made.contains_key(name) {
                let value = Box::pin(self.make(name)).await;
                let value = value.with_context(|| format!("cannot make ${name}"))?;
                self.made.insert(name.to_owned(), value);
            }
        }
        Ok(())
    }

    /// Fills a prepared template. No value needs an escape in JSON.
    pub(super) fn fill(&self, template: &str) -> String {
        let mut pieces = template.split('$');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.map(split_name).fold(start, |text, (name, rest)| text + &self.made[name] + rest)
    }

    async fn make(&self, name: &str) -> Result<String> {
        let Installation { sizes, spawn, folder, .. } = self.installation;
        let prompt = || prose(sizes.prompt_bytes as usize).replace('\n', " ");
        let family = || format!("{} {}", sizes.tree, spawn.url("/mcp"));
        let unique = Uuid::new_v4().to_string();
        Ok(match name {
            "prompt" => prompt(),
            "answer_bytes" => sizes.answer_bytes.to_string(),
            "steps" => sizes.steps.to_string(),
            "tree_size" => family(),
            // That of the 500 oldest stored jobs, which are 30 s apart.
            "old_age" => format!("{}s", (sizes.jobs - 500) * 30),
            "department" => repo::department(1),
            "project" => repo::name(1),
            "common_words" => (1..9).map(repo::word).collect::<Vec<_>>().join(" "),
            "job" => self.completed("Brief", "Go").await?,
            "prompt_job" => self.completed("Brief", &prompt()).await?,
            "answer_job" => self.completed("Talker", &sizes.answer_bytes.to_string()).await?,
            "steps_job" => self.completed("Worker", &sizes.steps.to_string()).await?,
            "tree_job" => self.completed("Parent", &family()).await?,
            "chat" => text(&self.chat().await?["conversationId"])?,
            "new_turn" => text(&self.chat().await?["jobId"])?,
            "new_name" => unique,
            "new_folder" => folder.path().join(unique).display().to_string(),
            "new_running" => self.running("Sleeper", "thinking").await?,
            "new_asking" => self.running("Asker", "waiting_for_person").await?,
            "new_failed" => text(&self.run("Failer", "Go", "sync").await?["jobId"])?,
            "new_failure" => text(&self.run("Failer", "Go", "sync").await?["todoId"])?,
            "new_todo" => self.todo(json!({ "title": "Look" })).await?,
            "new_gate" => {
                let gate = json!({
                    "title": "Go on?", "gate": true, "department": "Lab", "project": unique, "phase": "Spec",
                });
                self.todo(gate).await?
            }
            "new_delivery" => {
                self.todo(json!({ "title": "Look" })).await?;
                text(&self.ask("GET /deliveries", Value::Null).await?["deliveries"][0]["id"])?
            }
            "new_document" => {
                self.ask("POST /ingest", json!({ "source": unique, "text": prompt() })).await?;
                unique
            }
            _ => bail!("no such name"),
        })
    }

    async fn ask(&self, route: &str, body: Value) -> Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Ok(self.installation.send(route, JSON, body).await?.json().await?)
    }

    async fn run(&self, bot: &str, task: &str, mode: &str) -> Result<Value> {
        let order = json!({ "botId": bot, "message": task, "mode": mode, "maxRetries": 0 });
        self.ask("POST /orchestrator/run", order).await
    }

    async fn completed(&self, bot: &str, task: &str) -> Result<String> {
        let job = self.run(bot, task, "sync").await?;
        ensure!(job["status"] == "completed", "{}", job["error"]);
        text(&job["jobId"])
    }

    async fn running(&self, bot: &str, activity: &str) -> Result<String> {
        let id = text(&self.run(bot, "Go", "async").await?["jobId"])?;
        while self.ask(&format!("GET /jobs/{id}"), Value::Null).await?["activity"] != activity {
            sleep(POLL).await;
        }
        Ok(id)
    }

    /// The ended first turn of a conversation.
    async fn chat(&self) -> Result<Value> {
        let id = text(&self.ask("POST /chat", json!({ "message": "Hello" })).await?["jobId"])?;
        self.ask(&format!("GET /jobs/{id}?wait=20"), Value::Null).await
    }

    async fn todo(&self, item: Value) -> Result<String> {
        text(&self.ask("POST /todos", item).await?["id"])
    }
}

/// Parts what follows a `$` into the name and the rest.
fn split_name(piece: &str) -> (&str, &str) {
    let end = piece.find(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    piece.split_at(end.unwrap_or(piece.len()))
}

fn text(field: &Value) -> Result<String> {
    field.as_str().map(str::to_owned).context("the answer has no id")
}
