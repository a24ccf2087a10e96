//! Why a call was refused, in words for whoever made it: what was wrong, and what to try.

use agent_tools::ToolError;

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
