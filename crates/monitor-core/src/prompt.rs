//! What an attempt is told. Code builds it from the ledger; a transcript is never replayed.

use serde::{Deserialize, Serialize};

use crate::mail::Heard;
use crate::{Child, Ledger, Mail, Policy, clip};

/// What the children's results share in one prompt, and the least and most that each gets.
const RESULTS_BYTES: usize = 24_000;
const MIN_RESULT_BYTES: usize = 240;
const MAX_RESULT_BYTES: usize = 8_000;
/// Results beyond this many go in the next wake-up.
const MAX_CHILDREN: usize = RESULTS_BYTES / MIN_RESULT_BYTES;

/// The facts of a job that its prompts draw on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Assignment<'a> {
    pub job_id: &'a str,
    pub task: &'a str,
    /// Where the project's files are.
    pub files: Option<&'a str>,
}

/// How the next attempt begins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Opening {
    #[default]
    Task,
    /// A fresh conversation, which must be told everything. `lead` says how the last one ended.
    Brief { lead: String },
    /// The same conversation. An empty `lead` is a wake-up: the mail is all there is to say.
    FollowUp { lead: String },
}

/// The prompt for the ledger's next attempt, and the mail that it carries.
pub(crate) fn compose(
    ledger: &Ledger,
    policy: &Policy,
    assignment: Assignment<'_>,
    mail: &Mail,
) -> (String, Heard) {
    let mut sections = Vec::new();
    let mut carried = Heard::default();

    match &ledger.opening {
        Opening::Task => sections.push(assignment.task.to_owned()),
        Opening::Brief { lead } => {
            sections.push(format!("{lead} Resume from: {}", state(ledger, policy, assignment)));
            sections.push(format!("The task:\n{}", assignment.task));
        }
        Opening::FollowUp { lead } => sections.push(lead.clone()),
    }

    let is_follow_up = matches!(ledger.opening, Opening::FollowUp { .. });
    let mut listed: Vec<_> = mail.unheard_children(&ledger.heard).collect();
    if !is_follow_up {
        listed.extend(mail.children.iter().filter(|child| child.detached));
    }
    listed.truncate(MAX_CHILDREN);
    let ended = listed.iter().filter(|child| !child.detached);
    carried.children.extend(ended.map(|child| child.job_id.clone()));
    sections.push(results(&listed));
    sections.push(still_running(mail));

    for message in mail.unheard_messages(&ledger.heard) {
        sections.push(format!("A message for you:\n{}", message.text));
        carried.messages.insert(message.id.clone());
    }

    if let Some(schema) = policy.result_schema.as_ref().filter(|_| !is_follow_up) {
        let schema = schema.as_json();
        sections.push(format!("Your final answer must be JSON that fits this schema:\n{schema}"));
    }

    sections.retain(|section| !section.is_empty());
    (sections.join("\n\n"), carried)
}

fn state(ledger: &Ledger, policy: &Policy, assignment: Assignment<'_>) -> String {
    let mut lines = vec![format!(
        "the state below. This is attempt {} of job {}. Do not redo what is done.",
        ledger.attempt(),
        assignment.job_id
    )];
    if let Some(files) = assignment.files {
        lines
            .push(format!("The project's files are in {files}. Read them to see where it stands."));
    }
    lines.push(progress(ledger));
    let missing = ledger.missing_tools(policy);
    if !missing.is_empty() {
        lines.push(format!("Still to be called: {}.", missing.join(", ")));
    }
    if !ledger.last_words.is_empty() {
        lines.push(format!("The last words of the previous attempt: {}", ledger.last_words));
    }
    lines.join("\n")
}

/// The tool calls of the job so far.
pub(crate) fn progress(ledger: &Ledger) -> String {
    let mut text = match ledger.succeeded_count {
        0 => "No tool call has succeeded yet.".to_owned(),
        count => format!(
            "Tool calls that succeeded (the last {} of {count}):\n- {}",
            ledger.succeeded_calls.len(),
            ledger.succeeded_calls.join("\n- ")
        ),
    };
    if !ledger.unknown_calls.is_empty() {
        text += "\nCalls whose outcome is unknown; check before you repeat them:\n- ";
        text += &ledger.unknown_calls.join("\n- ");
    }
    text
}

fn results(children: &[&Child]) -> String {
    let Some(share) = RESULTS_BYTES.checked_div(children.len()) else {
        return String::new();
    };
    let lines = children.iter().map(|child| {
        let (status, text) = match &child.outcome {
            Some(outcome) => (outcome.status.as_str(), outcome.text.as_str()),
            None => ("running", "detached"),
        };
        let text = if text.trim().is_empty() { "(no output)" } else { text };
        let text = clip(text, share.min(MAX_RESULT_BYTES));
        format!("\n- {} ({}) {status}: {text}", child.job_id, child.agent)
    });
    let heading = "Jobs that you spawned (check a job to read its whole answer):";
    [heading.to_owned()].into_iter().chain(lines).collect()
}

fn still_running(mail: &Mail) -> String {
    let running = mail.awaited().take(MAX_CHILDREN);
    let running: Vec<_> =
        running.map(|child| format!("{} ({})", child.job_id, child.agent)).collect();
    if running.is_empty() {
        return String::new();
    }
    format!(
        "Still running, so do not spawn them again: {}. \
         End your turn, and you will be woken with their results.",
        running.join(", ")
    )
}
