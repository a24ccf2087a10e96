//! What is sent to the remote orchestrator, what it answers, and what that says of a run.

use monitor_core::{
    Approval, Ending, Fault, FaultKind, Outcome, Rule, ToolCall, ToolResult, Usage, Work,
};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{Agent, Start};

/// The longest limit that can be asked for. The remote side's clocks must not undercut this side's.
const WEEK_SECONDS: u32 = 7 * 24 * 3600;

pub(super) fn order(start: &Start<'_>, conversation: Option<Uuid>) -> Result<Value, Fault> {
    let overrides = start.overrides;
    let steps_left = overrides.max_steps.map(|steps| steps.saturating_sub(start.steps_used));
    if steps_left == Some(0) {
        return Err(Fault::new(FaultKind::StepsSpent, format!("{} steps used", start.steps_used)));
    }
    Ok(json!({
        "botId": start.agent_id,
        "message": start.prompt,
        "convoName": start.title,
        "conversationId": conversation,
        "idempotencyKey": start.run.response_id,
        "direct": true,
        "escalate": false,
        "maxRetries": 0,
        "maxDurationSeconds": WEEK_SECONDS,
        "toolTimeoutSeconds": WEEK_SECONDS,
        "timeoutSeconds": WEEK_SECONDS,
        "overrides": {
            "modelOverride": overrides.model,
            "systemPromptOverride": overrides.system_prompt,
            "systemPromptAppend": overrides.system_prompt_append,
            "temperature": overrides.temperature,
            "reasoningEffort": overrides.reasoning_effort,
            "maxSteps": steps_left,
        },
    }))
}

#[derive(Deserialize)]
pub(super) struct Problem {
    pub detail: String,
}

#[derive(Deserialize)]
pub(super) struct AgentList {
    pub agents: Vec<ListedAgent>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListedAgent {
    id: String,
    name: String,
    description: String,
    honours_overrides: bool,
}

impl From<ListedAgent> for Agent {
    fn from(ListedAgent { id, name, description, honours_overrides }: ListedAgent) -> Self {
        Self { id, name, description, refuses_overrides: !honours_overrides, ..Self::default() }
    }
}

#[derive(Deserialize)]
pub(super) struct JobList {
    pub jobs: Vec<ListedJob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListedJob {
    pub job_id: String,
    pub status: Status,
    pub conversation_id: Uuid,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Running,
    Completed,
    Failed,
    Aborted,
}

#[derive(Deserialize)]
pub(super) struct Job {
    pub status: Status,
    pub approval: Option<Approval>,
    result: Option<String>,
    error: Option<String>,
    steps: u32,
    usage: Tokens,
    interventions: Vec<Intervention>,
    #[serde(default)]
    messages: Vec<Message>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tokens {
    input_tokens: u64,
    output_tokens: u64,
    estimated: bool,
}

#[derive(Deserialize)]
struct Intervention {
    /// Kept as it came, since a newer release may have rules that this one lacks.
    rule: Value,
    threshold: String,
    seen: String,
}

#[derive(Deserialize)]
struct Message {
    tool: Option<String>,
    arguments: Option<String>,
    succeeded: Option<bool>,
    text: String,
}

impl Job {
    pub(super) fn into_outcome(self) -> Outcome {
        let (ending, stored) = match self.status {
            Status::Completed => (Ending::Finished, true),
            Status::Failed => self.failure(),
            Status::Aborted | Status::Running => (Ending::Aborted, false),
        };
        Outcome { ending, stored, work: self.into_work() }
    }

    pub(super) fn into_work(self) -> Work {
        let calls = self.messages.into_iter().enumerate().filter_map(|(position, message)| {
            let result = ToolResult { output: message.text, succeeded: message.succeeded? };
            Some(ToolCall {
                id: position.to_string(),
                name: message.tool?,
                arguments: message.arguments.unwrap_or_default(),
                result: Some(result),
            })
        });
        let Tokens { input_tokens, output_tokens, estimated } = self.usage;
        Work {
            answer: self.result.unwrap_or_default(),
            tool_calls: calls.collect(),
            usage: Usage { input_tokens, output_tokens, estimated, model_calls: self.steps },
            approval: self.approval,
            ..Work::default()
        }
    }

    /// The ending that the remote side saw before it gave up, and whether it left an answer.
    fn failure(&self) -> (Ending, bool) {
        let mut findings = self
            .interventions
            .iter()
            .rev()
            .map(|found| (Rule::deserialize(&found.rule).ok(), found));
        let failed = |kind, message: &str| Ending::Failed(Fault::new(kind, message));
        let error = self.error.as_deref().unwrap_or("the remote job failed");
        let Some((rule, found)) = findings.find(|(rule, _)| *rule != Some(Rule::RetriesSpent))
        else {
            return (failed(FaultKind::Error, error), false);
        };
        let ending = match rule {
            Some(Rule::EmptyAnswer) => Ending::Finished,
            Some(Rule::Vanished) => Ending::Vanished,
            Some(Rule::ForeignAbort) => Ending::Aborted,
            Some(Rule::ContextOverflow) => failed(FaultKind::ContextOverflow, &found.seen),
            Some(Rule::BudgetSpent) if found.threshold == "maxSteps" => {
                failed(FaultKind::StepsSpent, &found.seen)
            }
            Some(Rule::BudgetSpent | Rule::PermanentError) => failed(FaultKind::Permanent, error),
            _ => failed(FaultKind::Error, &found.seen),
        };
        (ending, matches!(rule, Some(Rule::EmptyAnswer | Rule::MissingTool | Rule::SchemaMiss)))
    }
}
