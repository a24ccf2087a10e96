//! The two ways in which the store fails.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Trying again later may work. A write that ends so may or may not have been committed.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The same call would fail again.
    #[error("the database refused: {0}")]
    Refused(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{ColumnDecode, Configuration, Database, Decode, Encode, RowNotFound};

        let is_final = match &error {
            // Bad data, a broken constraint, bad credentials, no such database, bad SQL or rights,
            // or a value too large.
            Database(error) => error.code().is_some_and(|code| {
                ["22", "23", "28", "3D", "42", "54"].iter().any(|class| code.starts_with(class))
            }),
            ColumnDecode { .. } | Configuration(_) | Decode(_) | Encode(_) | RowNotFound => true,
            _ => false,
        };
        if is_final {
            Self::Refused(error.to_string())
        } else {
            Self::Unavailable(error.to_string())
        }
    }
}
