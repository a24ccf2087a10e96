//! A person's conversation with the bots, as the terminal and the dashboard share it.
//!
//! A chat has no record of its own. Each turn is an ordinary job, which continues the conversation
//! with the bot that now holds it and names the turn before it. Gates are read from the todos and
//! answered here, so no model stands between a person and an approval.

use bot_engine::GENERAL_REACT;
use jobs_store::{Job, JobId, ResultPage, Status, TodoKind};
use monitor_core::clip;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Map;
use supervisor::todos::{Action, FindTodoItems, StatusFilter, TodoChange, TodoItem};
use supervisor::{Caller, Error, Mode, Result, SpawnRequest};
use uuid::Uuid;

use crate::App;

/// The bot that a chat begins with, if the repo has it.
const FORGE_CHAT: &str = "forge/chat";
/// The key in a job's metadata that names the turn before it.
const PREVIOUS_TURN: &str = "previousTurn";
const MAX_GATES: u32 = 20;
const MAX_NOTE_BYTES: usize = 4000;

/// What one person can do in chat. Wherever it takes a `conversation`, that is the conversation id
/// or the job id of any turn.
pub(crate) struct Chat<'a> {
    app: &'a App,
    caller: &'a Caller,
}

/// The turn that has a message.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sent {
    #[schemars(with = "String")]
    pub job_id: JobId,
    #[schemars(with = "String")]
    pub conversation_id: Uuid,
    /// The bot that was addressed.
    pub bot_id: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Conversation {
    /// It changes when a turn has to start afresh.
    pub id: Uuid,
    /// The bot that holds it now.
    pub bot_id: String,
    /// The latest ones, oldest first.
    pub turns: Vec<Turn>,
}

#[derive(Debug, Clone)]
pub(crate) struct Turn {
    pub message: String,
    pub job: Job,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Approve,
    Reject,
}

impl App {
    pub(crate) fn chat<'a>(&'a self, caller: &'a Caller) -> Chat<'a> {
        Chat { app: self, caller }
    }
}

impl Chat<'_> {
    /// Begins a conversation with `bot`, or else with Forge Chat.
    pub(crate) async fn begin(&self, bot: Option<&str>, message: &str) -> Result<Sent> {
        let bot_id = match bot.filter(|bot| !bot.trim().is_empty()) {
            Some(bot) => bot,
            None => self.default_bot()?,
        };
        let listed = self.app.supervisor.resolve_agent(self.caller, bot_id, "bot_id").await?;
        self.spawn(listed.agent.id, None, message).await
    }

    /// Starts the next turn. While one is running, the message joins that one.
    pub(crate) async fn send(&self, conversation: &str, message: &str) -> Result<Sent> {
        let supervisor = &self.app.supervisor;
        let mut last = self.last_turn(conversation, ResultPage::NONE).await?;
        if last.status == Status::Running {
            match supervisor.message(self.caller, last.id.as_str(), message).await {
                Ok((job_id, _)) => {
                    let bot_id = self.app.holder_of(&last).await?;
                    return Ok(Sent { job_id, conversation_id: last.conversation_id, bot_id });
                }
                // It has ended meanwhile.
                Err(Error::Conflict(_)) => {
                    last = self.last_turn(conversation, ResultPage::NONE).await?;
                }
                Err(refusal) => return Err(refusal),
            }
        }
        self.spawn(self.app.holder_of(&last).await?, Some(&last), message).await
    }

    /// The conversation with up to `limit` of its turns, and that `page` of each answer.
    pub(crate) async fn read(
        &self,
        conversation: &str,
        limit: usize,
        page: ResultPage,
    ) -> Result<Conversation> {
        let store = self.app.supervisor.store();
        let last = self.last_turn(conversation, page).await?;
        let (id, bot_id) = (last.conversation_id, self.app.holder_of(&last).await?);
        let (mut turns, mut next) = (Vec::new(), Some(last));
        while turns.len() < limit
            && let Some(job) = next.take()
        {
            if let Some(previous) = job.metadata[PREVIOUS_TURN].as_str() {
                let previous = store.job(&previous.into(), page).await?;
                next = previous.filter(|job| self.caller.may_reach(&job.owner));
            }
            let (message, _) = store.job_request(&job.id).await?.unwrap_or_default();
            turns.push(Turn { message, job });
        }
        turns.reverse();
        Ok(Conversation { id, bot_id, turns })
    }

    /// The open gates that this person may answer, newest first, whichever job opened them.
    pub(crate) async fn gates(&self) -> Result<Vec<TodoItem>> {
        let open = FindTodoItems {
            kind: Some(TodoKind::Gate),
            status: Some(StatusFilter::Unfinished),
            limit: Some(MAX_GATES),
            ..FindTodoItems::default()
        };
        Ok(self.app.supervisor.find_todos(self.caller, open).await?.items)
    }

    /// Records the answer to a gate, then tells the bot, so that the project goes on at once.
    pub(crate) async fn answer_gate(
        &self,
        conversation: Option<&str>,
        gate: &str,
        verdict: Verdict,
        note: Option<String>,
    ) -> Result<Sent> {
        let supervisor = &self.app.supervisor;
        if supervisor.todo(self.caller, gate).await?.todo.kind != TodoKind::Gate {
            return Err(Error::Conflict(format!(
                "Todo {gate} is not a gate. Answer it in /todos."
            )));
        }
        if let Some(conversation) = conversation {
            self.last_turn(conversation, ResultPage::NONE).await?;
        }
        let (action, done, next) = match verdict {
            Verdict::Approve => (Action::Approve, "approved", "Go on with the project."),
            Verdict::Reject => (Action::Reject, "rejected", "The project stays in that phase."),
        };
        let change = TodoChange { action: Some(action), note, ..TodoChange::default() };
        let gate = supervisor.update_todo(self.caller, gate, change).await?.todo;

        let [department, project, phase] =
            [gate.department, gate.project, gate.phase].map(Option::unwrap_or_default);
        let mut message = format!("I have {done} {phase} of {department}/{project}. {next}");
        if let Some(note) = gate.note {
            message += &format!("\n\n{}", clip(&note, MAX_NOTE_BYTES));
        }
        let told = match conversation {
            Some(conversation) => self.send(conversation, &message).await,
            None => self.begin(None, &message).await,
        };
        told.map_err(|why| {
            Error::Conflict(format!("The gate is {done}, but no bot was told. {why}"))
        })
    }

    fn default_bot(&self) -> Result<&'static str> {
        self.app.require_model()?;
        let has_forge_chat = self.app.engine.bots().claims(FORGE_CHAT);
        Ok(if has_forge_chat { FORGE_CHAT } else { GENERAL_REACT })
    }

    /// A fresh attempt moves a turn to another conversation, where later turns then follow it.
    async fn last_turn(&self, conversation: &str, page: ResultPage) -> Result<Job> {
        let mut job = self.app.supervisor.find(self.caller, conversation, page).await?;
        let mut looked_in = conversation.parse().ok();
        while looked_in.replace(job.conversation_id) != Some(job.conversation_id) {
            let conversation = job.conversation_id.to_string();
            job = self.app.supervisor.find(self.caller, &conversation, page).await?;
        }
        Ok(job)
    }

    async fn spawn(&self, bot_id: String, after: Option<&Job>, message: &str) -> Result<Sent> {
        if message.trim().is_empty() {
            return Err(Error::invalid("message", "The message is empty. Type one."));
        }
        let previous = after.map(|job| (PREVIOUS_TURN.to_owned(), job.id.as_str().into()));
        let request = SpawnRequest {
            agent: bot_id.clone(),
            task: message.to_owned(),
            mode: Mode::Awaited,
            conversation: after.map(|job| job.conversation_id),
            // An operator who joins a user's chat lends it no rights: its history is the user's.
            owner: after.map(|job| job.owner.clone()),
            metadata: Map::from_iter(previous),
            ..SpawnRequest::default()
        };
        let spawned = self.app.supervisor.spawn(self.caller, request).await?;
        Ok(Sent { job_id: spawned.job_id, conversation_id: spawned.conversation_id, bot_id })
    }
}
