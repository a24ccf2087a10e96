//! Pure functions over the text of a file.

pub(crate) mod frontmatter;
pub(crate) mod markdown;
pub(crate) mod phase;
mod value;
pub(crate) mod words;

/// At most `limit` characters of `text`, ending in an ellipsis if some were cut.
pub(crate) fn shorten(text: &str, limit: usize) -> String {
    let mut starts = text.char_indices().map(|(start, _)| start).skip(limit.saturating_sub(1));
    match (starts.next(), starts.next()) {
        (Some(cut), Some(_)) => format!("{}…", text[..cut].trim_end()),
        _ => text.to_owned(),
    }
}
