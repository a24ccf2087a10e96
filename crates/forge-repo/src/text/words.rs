//! Cuts text into the words that search compares.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The words of a text, in lower case and without accents. Chinese and Japanese are written
/// without spaces, so each of their characters is a word.
pub fn words(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = &rest[rest.find(char::is_alphanumeric)?..];
        let first = rest.chars().next()?;
        let alone = is_unspaced(first);
        let ends_word = |c: char| match c.is_ascii() {
            true => alone || !c.is_ascii_alphanumeric(),
            false => !is_combining_mark(c) && (alone || is_unspaced(c) || !c.is_alphanumeric()),
        };
        let tail = &rest[first.len_utf8()..];
        let word;
        (word, rest) = rest.split_at(first.len_utf8() + tail.find(ends_word).unwrap_or(tail.len()));
        Some(plain(word))
    })
}

fn plain(word: &str) -> Cow<'_, str> {
    if !word.is_ascii() {
        let is_accent = |c: &char| ('\u{300}'..='\u{36f}').contains(c);
        crate::fold(word).nfd().filter(|c| !is_accent(c)).collect()
    } else if word.bytes().any(|byte| byte.is_ascii_uppercase()) {
        word.to_ascii_lowercase().into()
    } else {
        word.into()
    }
}

fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

/// A word without its English inflection, so that "invoices" finds "invoicing".
pub fn stem(word: &str) -> &str {
    fn strip<'a>(word: &'a str, endings: &[&str]) -> &'a str {
        let stripped = endings.iter().find_map(|ending| word.strip_suffix(ending));
        stripped.filter(|stem| stem.len() >= 3).unwrap_or(word)
    }
    let stem = strip(strip(word, &["ing", "ed", "s"]), &["ie", "e", "y", "i", "s"]);
    match stem.as_bytes() {
        [_, _, .., a, b] if a == b && b.is_ascii_alphabetic() => &stem[..stem.len() - 1],
        _ => stem,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_ignore_case_accents_and_punctuation() {
        let found: Vec<_> = words("CAFE\u{301}-Größe_v2, 請求x!").collect();
        assert_eq!(found, ["cafe", "grosse", "v2", "請", "求", "x"]);
    }

    #[test]
    fn inflections_share_a_stem() {
        for forms in [
            ["invoice", "invoices", "invoicing"],
            ["policy", "policies", "policy"],
            ["plan", "planned", "planning"],
            ["retry", "retries", "retried"],
        ] {
            assert_eq!(forms.map(stem), [stem(forms[0]); 3]);
        }
    }
}
