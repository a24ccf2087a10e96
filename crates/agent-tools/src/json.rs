//! JSON as JavaScript writes it: a string that was cut inside an emoji holds half a surrogate pair.

use serde_json::Value;

/// A JSON object, with its keys in order.
pub type JsonObject = serde_json::Map<String, Value>;

const ESCAPE_LENGTH: usize = br"\u0000".len();

/// Parses JSON text, reading each half surrogate as U+FFFD.
pub fn parse_json(text: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(text).or_else(|_| {
        let mut mended = text.to_vec();
        mend_surrogates(&mut mended);
        serde_json::from_slice(&mended)
    })
}

/// Overwrites each escape that is half of a surrogate pair with the escape of U+FFFD.
pub(crate) fn mend_surrogates(text: &mut [u8]) {
    let mut at = 0;
    while let Some(distance) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += distance;
        at += match (escaped_unit(text, at), escaped_unit(text, at + ESCAPE_LENGTH)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 2 * ESCAPE_LENGTH,
            (Some(0xD800..=0xDFFF), _) => {
                text[at..at + ESCAPE_LENGTH].copy_from_slice(br"\uFFFD");
                ESCAPE_LENGTH
            }
            // The escaped character is skipped too, since it may be a backslash.
            _ => 2,
        };
    }
}

fn escaped_unit(text: &[u8], at: usize) -> Option<u16> {
    let digits = text.get(at..at + ESCAPE_LENGTH)?.strip_prefix(br"\u")?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
