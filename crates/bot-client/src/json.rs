//! Reads JSON as JavaScript writes it.

use std::ops::Range;

use serde::Deserialize;

const ESCAPE_LENGTH: usize = r"\u0000".len();
const HIGH_SURROGATES: Range<u16> = 0xD800..0xDC00;
const LOW_SURROGATES: Range<u16> = 0xDC00..0xE000;

/// Parses `json`, reading half surrogates (which Rust refuses) and NULs (which Postgres refuses)
/// as U+FFFD. The text is repaired in place, so that `T` can borrow from it.
pub fn read_json<'a, T: Deserialize<'a>>(json: &'a mut String) -> serde_json::Result<T> {
    if json.contains('\0') {
        *json = json.replace('\0', "\u{fffd}");
    }
    let mut at = 0;
    while let Some(gap) = json.as_bytes().get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += gap;
        let Some(unit) = escaped_unit(json, at) else {
            at += 2;
            continue;
        };
        let next = at + ESCAPE_LENGTH;
        let is_high = HIGH_SURROGATES.contains(&unit);
        if is_high && escaped_unit(json, next).is_some_and(|low| LOW_SURROGATES.contains(&low)) {
            at += ESCAPE_LENGTH;
        } else if unit == 0 || is_high || LOW_SURROGATES.contains(&unit) {
            json.replace_range(at..next, r"\ufffd");
        }
        at += ESCAPE_LENGTH;
    }
    serde_json::from_str(json)
}

/// The UTF-16 unit of the `\uXXXX` that begins at `at`, if one does.
fn escaped_unit(json: &str, at: usize) -> Option<u16> {
    u16::from_str_radix(json.get(at..at + ESCAPE_LENGTH)?.strip_prefix(r"\u")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_surrogates_and_nuls_are_replaced_and_the_rest_is_kept() {
        for (json, text) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE00b""#, "\u{fffd}b"),
            (r#""\ud83d\ud83d\ude00\ude00""#, "\u{fffd}😀\u{fffd}"),
            (r#""\ud83d\n😀\u00e9""#, "\u{fffd}\n😀é"),
            ("\"\\u0000 \0\"", "\u{fffd} \u{fffd}"),
            (r#""\\u0000\\\u0000""#, "\\u0000\\\u{fffd}"),
        ] {
            assert_eq!(read_json::<String>(&mut json.to_owned()).unwrap(), text);
        }
    }

    #[test]
    fn broken_escapes_are_errors() {
        for json in [r#""\"#, r#""\u12"#, r#""\é""#, r#""\u00é0""#] {
            assert!(read_json::<String>(&mut json.to_owned()).is_err(), "{json}");
        }
    }
}
