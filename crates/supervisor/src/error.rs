//! Why a call was refused, in words for whoever made it: what was wrong, and what to try.

use agent_tools::ToolError;
use jobs_store::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// `field` has the name that `spawn_agent` gives it.
    #[error("{message}")]
    Invalid { field: &'static str, message: String },
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    /// The call does not fit the present state of a job or a conversation.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    LimitReached(String),
    /// The same call may work later.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub fn invalid(field: &'static str, message: impl Into<String>) -> Self {
        Self::Invalid { field, message: message.into() }
    }
}

impl From<jobs_store::Error> for Error {
    fn from(error: jobs_store::Error) -> Self {
        Self::Unavailable(format!(
            "Forge cannot use its database just now ({error}). Jobs that it has accepted are safe. \
             Try again in a moment."
        ))
    }
}

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::KeyReused => Self::Conflict(
                "This idempotency key was used for a different request. \
                 Repeat that request exactly, or send a new key."
                    .into(),
            ),
            Refusal::ConversationBusy => Self::Conflict(
                "That conversation is busy with a running job. \
                 Wait for it to end, send it a message, or start a new conversation."
                    .into(),
            ),
            Refusal::ParentEnded => Self::Conflict(
                "Your own job is being stopped, so it can spawn nothing. End your turn.".into(),
            ),
            Refusal::TodoTaken => Self::Conflict(
                "That todo is not open: another job holds it, or it is blocked or finished. \
                 Leave it, and take another."
                    .into(),
            ),
            Refusal::TooManyOpenJobs(limit) => Self::LimitReached(format!(
                "You have {limit} running jobs, which is the limit (FORGE_MAX_OPEN_JOBS). \
                 Wait for one to end, or abort one."
            )),
            Refusal::TooDeep(limit) => Self::LimitReached(format!(
                "Jobs can be nested only to a depth of {limit} (FORGE_MAX_DEPTH). Do this work yourself."
            )),
            Refusal::TreeTooLarge(limit) => Self::LimitReached(format!(
                "This tree has {limit} jobs, which is the limit (FORGE_MAX_TREE_JOBS). \
                 Do the rest of the work yourself, or finish with what you have."
            )),
            Refusal::DailyTokensSpent(limit) => Self::LimitReached(format!(
                "Today's budget of {limit} tokens is spent (FORGE_MAX_DAILY_TOKENS). It renews at midnight UTC."
            )),
        }
    }
}
