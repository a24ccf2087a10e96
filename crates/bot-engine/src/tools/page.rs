//! Long texts, a stretch at a time.

use serde::Serialize;

/// A stretch of a text that may be too long for one result.
#[derive(Serialize)]
pub(super) struct Page {
    text: String,
    /// Where the rest begins, if there is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
}

impl Page {
    const BYTES: usize = 40_000;

    pub(super) fn of(text: &str, offset: Option<usize>) -> Self {
        let start = text.floor_char_boundary(offset.unwrap_or(0));
        let end = text.floor_char_boundary(start + Self::BYTES);
        Self { text: text[start..end].to_owned(), next_offset: (end < text.len()).then_some(end) }
    }
}
