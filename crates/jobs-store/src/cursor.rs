//! Paging through jobs, todos and lists.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Timestamp, storable};

/// A place in a list that is ordered by time of creation and then by id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    pub created_at: Timestamp,
    pub id: String,
}

impl Cursor {
    /// Cuts rows, of which one too many were asked for, to a page, and gives the next page's cursor.
    pub fn cut_page<T>(
        rows: &mut Vec<T>,
        limit: u32,
        place: fn(&T) -> (Timestamp, &str),
    ) -> Option<Self> {
        let has_more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        let (created_at, id) = place(rows.last().filter(|_| has_more)?);
        Some(Self { created_at, id: id.into() })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.created_at.0.as_microsecond(), self.id)
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(cursor: String) -> Result<Self, Self::Error> {
        cursor.parse()
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(cursor: &str) -> Result<Self, Self::Err> {
        let parsed = cursor.split_once('.').and_then(|(micros, id)| {
            let micros = micros.parse().ok().filter(|micros| *micros >= 0)?;
            let created_at = Timestamp(jiff::Timestamp::from_microsecond(micros).ok()?);
            Some(Self { created_at, id: storable(id).into() })
        });
        parsed.ok_or("send the cursor of the previous page as it came, or none for the first page")
    }
}
