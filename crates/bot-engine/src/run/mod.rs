//! The loop that every strategy runs on.
//!
//! Each pass looks at the conversation, does the one thing that is due, and records it before the
//! next. The loop keeps no position of its own, so it may be dropped at any await.

mod calls;
mod compaction;
mod hand_off;
mod journal;
mod live;

use std::sync::Arc;

use bot_client::Overrides;
use monitor_core::{Ending, Fault, FaultKind, RunEvent};

pub(crate) use journal::{Journal, Stored, Terms, fence, store_fault, taken_over};
pub(crate) use live::{LiveRuns, Registration};

use crate::Bot;
use crate::conversation::{Conversation, Entry};
use crate::engine::{Equipment, Shared};
use crate::model::{Completion, Delta, Message, Request, ToolSpec};
use crate::strategy::{Next, Report, Transition};
use crate::toolbelt::Toolbelt;

const DEFAULT_MAX_STEPS: u32 = 500;

/// An empty reply costs a token or two. One that costs more held something that was dropped.
const EMPTY_REPLY_TOKENS: u64 = 8;

/// Why the loop stops short of an answer.
enum Halt {
    /// The run ends with this fault.
    Failed(Fault),
    /// The run is no longer this loop's: it was aborted, or another has taken it over.
    Displaced,
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

/// Drives a run until it ends or is stopped, and reports the ending if there is one.
pub(crate) async fn drive(shared: Arc<Shared>, mut journal: Journal, live: Registration) {
    let work = async {
        if let Err(Halt::Failed(fault)) = Driver::run(&shared, &mut journal, &live).await {
            let _ = journal
                .record([Entry::Ended { ending: Ending::Failed(fault), answer: None }])
                .await;
        }
    };
    live.stop.run_until_cancelled(Box::pin(work)).await;
    drop(live);
    journal.close().await;
}

struct Driver<'a> {
    shared: &'a Shared,
    equipment: Arc<Equipment>,
    journal: &'a mut Journal,
    bot: Arc<Bot>,
    toolbelt: Toolbelt,
}

impl<'a> Driver<'a> {
    async fn run(
        shared: &'a Shared,
        journal: &'a mut Journal,
        live: &Registration,
    ) -> Result<(), Halt> {
        let equipment = shared.equipment().await;
        if journal.has_begun() {
            journal.outwait(|| shared.sync_repo()).await?;
        }
        let bot = shared.bots().find(&journal.conversation().bot)?;
        let toolbelt = Toolbelt::new(&bot, &equipment.tools);
        let mut driver = Self { shared, equipment, journal, bot, toolbelt };

        driver.give_up_interrupted_call().await?;
        while !driver.conversation().has_ended() {
            driver.step(live).await?;
        }
        Ok(())
    }

    async fn step(&mut self, live: &Registration) -> Result<(), Halt> {
        let conversation = self.conversation();
        if let Some(call) = conversation.calls.front() {
            return self.call_tool(call.clone()).await;
        }
        // Before an answer is accepted, so that a message that came while it was written counts.
        let messages =
            live.take_messages().into_iter().filter(|(id, _)| !conversation.has_heard(id));
        let steered: Vec<_> = messages.map(|(id, text)| Entry::Steered { id, text }).collect();
        if !steered.is_empty() {
            return self.journal.record(steered).await;
        }
        let Some(phase) = conversation.phase() else {
            return match self.bot.strategy.opening(self.toolbelt.registered()) {
                Some(stage) => self.journal.record([Entry::Stage(stage)]).await,
                None => self.route().await,
            };
        };
        let Some(answer) = conversation.answer() else { return self.think().await };

        let mut tools = self.toolbelt.registered().peekable();
        let has_tools = tools.peek().is_some();
        let used_a_tool = tools.any(|tool| conversation.phase_tools.contains(&tool.name));
        drop(tools);
        let Transition { notes, next } = phase.after(&Report { answer, used_a_tool, has_tools });
        let next = match next {
            Next::Stage(stage) => Entry::Stage(stage),
            Next::Finish(answer) => Entry::Ended { ending: Ending::Finished, answer: Some(answer) },
        };
        let notes = notes.into_iter().map(|(label, text)| Entry::note(label, text));
        self.journal.record(notes.chain([next])).await
    }

    /// Asks the model for its next turn.
    async fn think(&mut self) -> Result<(), Halt> {
        let conversation = self.conversation();
        let phase = conversation.phase();
        let allows_tools = phase.is_some_and(|phase| phase.allows_tools());
        let offered = self.toolbelt.offered(&conversation.loaded_tools).filter(|_| allows_tools);
        let tools: Vec<_> = offered
            .map(|tool| ToolSpec {
                name: &tool.name,
                description: &tool.description,
                parameters: &tool.input_schema,
            })
            .collect();
        let system = self.system_prompt();
        let request =
            Request { tools: &tools, ..self.request(&system, conversation.history.messages()) };

        let bytes = request.bytes();
        if let Some(limit) = self.compaction_due(bytes)
            && conversation.history.excerpt(limit).is_some()
        {
            return self.compact(limit, None).await;
        }
        let aloud = phase.is_some_and(|phase| phase.addresses_user());
        let (completion, streamed_bytes) = match self.ask(request, aloud).await {
            Err(fault) if fault.kind == FaultKind::ContextOverflow => {
                return self.compact(bytes / 2, Some(fault)).await;
            }
            asked => asked?,
        };
        let defect = defect(&completion, streamed_bytes);
        let turn = self.journal.charge(completion, streamed_bytes);
        let failure =
            defect.map(|fault| Entry::Ended { ending: Ending::Failed(fault), answer: None });
        self.journal.record([Entry::Said(turn)].into_iter().chain(failure)).await
    }

    /// Puts a question to the model outside the conversation.
    async fn consult(&mut self, system: &str, question: String) -> Result<String, Fault> {
        let messages = [Message::User(question)];
        let (completion, streamed_bytes) = self.ask(self.request(system, &messages), false).await?;
        Ok(self.journal.charge(completion, streamed_bytes).text)
    }

    /// Makes one model call and streams it. Also gives the number of bytes that were streamed.
    async fn ask(&self, request: Request<'_>, aloud: bool) -> Result<(Completion, u64), Fault> {
        let limit = self.overrides().max_steps.or(self.bot.max_steps).unwrap_or(DEFAULT_MAX_STEPS);
        if self.journal.steps_used() >= limit {
            let message = format!("the job has used its {limit} steps; raise maxSteps or split it");
            return Err(Fault::new(FaultKind::StepsSpent, message));
        }
        let mut reply = self.shared.models.stream(request).await?;
        let mut streamed_bytes = 0;
        while let Some(delta) = reply.next().await? {
            if let Delta::Text(text) | Delta::Reasoning(text) = &delta {
                streamed_bytes += text.len() as u64;
            }
            let event = match delta {
                Delta::Text(text) if aloud => RunEvent::Text(text),
                Delta::Text(text) | Delta::Reasoning(text) => RunEvent::Reasoning(text),
                Delta::Progress => RunEvent::Progress,
            };
            self.journal.report(event).await;
        }
        Ok((reply.finish()?, streamed_bytes))
    }

    fn request<'r>(&'r self, system: &'r str, messages: &'r [Message]) -> Request<'r> {
        let (overrides, bot) = (self.overrides(), &self.bot);
        Request {
            model: self.model(),
            system,
            messages,
            tools: &[],
            tool_format: bot.tool_format,
            temperature: overrides.temperature.or(bot.temperature),
            reasoning_effort: overrides
                .reasoning_effort
                .as_deref()
                .or(bot.reasoning_effort.as_deref()),
        }
    }

    fn model(&self) -> Option<&str> {
        self.overrides().model.as_deref().or(self.bot.model.as_deref())
    }

    fn system_prompt(&self) -> String {
        let overrides = self.overrides();
        // A replacement was written for the bot that was asked for, not for one it hands over to.
        let replacement =
            overrides.system_prompt.as_deref().filter(|_| !self.conversation().switched);
        let prompt = replacement.unwrap_or(&self.bot.prompt);
        let routed_schema = self.conversation().result_schema.as_ref().map(|schema| {
            let schema = schema.as_json();
            format!(
                "Unless the task gives a schema, answer with JSON that fits this one:\n{schema}"
            )
        });
        let parts =
            [Some(prompt), routed_schema.as_deref(), overrides.system_prompt_append.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
    }

    fn conversation(&self) -> &Conversation {
        self.journal.conversation()
    }

    fn overrides(&self) -> &Overrides {
        self.journal.overrides()
    }
}

/// Why a turn without calls cannot be taken for an answer, if it cannot.
fn defect(Completion { turn, usage, truncated, .. }: &Completion, streamed: u64) -> Option<Fault> {
    let message = if !turn.calls.is_empty() {
        return None;
    } else if *truncated {
        "the reply reached the model's output limit before its end; a shorter one is needed"
    } else if streamed == 0 && usage.output_tokens > EMPTY_REPLY_TOKENS {
        "the reply was empty although tokens were spent; it may have been a malformed tool call"
    } else {
        return None;
    };
    Some(Fault::new(FaultKind::Error, message))
}
