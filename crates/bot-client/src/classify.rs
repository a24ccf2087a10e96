//! Decides what can be done about a model provider's error, which often reaches Forge only as text.

use std::time::Duration;

use monitor_core::{Fault, FaultKind};

/// Providers may answer with a whole page, and a fault's message is stored and shown.
const MAX_MESSAGE_BYTES: usize = 2000;

const OVERFLOW: &[&str] = &[
    "context length",
    "context window",
    "context size",
    "prompt is too long",
    "input is too long",
    "input length",
    "request too large",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
    "empty messages",
];
const NO_CREDIT: &[&str] = &[
    "insufficient quota",
    "exceeded your current quota",
    "credit balance",
    "insufficient credit",
    "insufficient balance",
    "insufficient funds",
    "billing hard limit",
    "token balance",
];
const MISCONFIGURED: &[&str] = &[
    "agent not found",
    "illegal model request",
    "missing model",
    "model not found",
    "unknown model",
    "invalid model",
    "not a valid model",
    "invalid api key",
    "incorrect api key",
    "api key not valid",
    "authentication error",
    "no user key",
    "invalid user key",
    "expired user key",
];
const UNAVAILABLE: &[&str] = &[
    "rate limit",
    "too many requests",
    "overloaded",
    "service unavailable",
    "bad gateway",
    "connection error",
    "connection refused",
    "fetch failed",
    "econnrefused",
    "enotfound",
    "eai again",
    "etimedout",
];

/// Classes an error by its text and HTTP status. Without `status`, the text is searched for one.
pub fn classify_error(text: &str, status: Option<u16>) -> Fault {
    let text = text.trim();
    let message = text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)].replace('\0', "\u{fffd}");
    // Codes and prose then read alike: `rate_limit` and "Rate limit".
    let words = message.to_lowercase().replace(['_', '-'], " ");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let retry_after = stated_wait(&words);

    let kind = match status.or_else(|| stated_status(&words)) {
        _ if says(&["recursion limit"]) => FaultKind::Error,
        _ if says(OVERFLOW) => FaultKind::ContextOverflow,
        // Gemini words its per-minute limit as a spent quota, but says when to come back.
        _ if says(NO_CREDIT) && retry_after.is_none() => FaultKind::Permanent,
        Some(408 | 429 | 502..=504 | 529) => FaultKind::Unavailable { retry_after },
        Some(401..=404) => FaultKind::Permanent,
        Some(413) => FaultKind::ContextOverflow,
        _ if says(MISCONFIGURED) => FaultKind::Permanent,
        _ if says(UNAVAILABLE) => FaultKind::Unavailable { retry_after },
        _ => FaultKind::Error,
    };
    Fault::new(kind, message)
}

/// The first error status that stands where SDKs put one, as opposed to any number in a sentence.
fn stated_status(words: &str) -> Option<u16> {
    words.match_indices(['4', '5']).find_map(|(at, _)| {
        let (before, rest) = words.split_at(at);
        let (digits, after) = rest.split_at_checked(3)?;
        let label = before.trim_end_matches([' ', '"', ':', '=']);
        let introduced = before.is_empty()
            || before.ends_with(": ")
            || ["[", "status", "code", "http", "error"].iter().any(|word| label.ends_with(word));
        (introduced && !after.starts_with(char::is_alphanumeric)).then(|| digits.parse().ok())?
    })
}

/// Reads "try again in 1m20.5s", "retry after 3 seconds" and the like.
fn stated_wait(words: &str) -> Option<Duration> {
    let (_, mut rest) = ["try again in", "try again after", "retry after", "retry in"]
        .iter()
        .find_map(|phrase| words.split_once(phrase))?;
    let mut seconds = None;
    loop {
        rest = rest.trim_start_matches([' ', ':', '"']);
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let Ok(number) = number.parse::<f64>() else { break };
        let (unit, after) = split_while(after.trim_start(), |c| c.is_ascii_alphabetic());
        let scale = match unit.trim_end_matches('s') {
            _ if unit == "ms" => 0.001,
            "millisecond" => 0.001,
            "m" | "min" | "minute" => 60.0,
            "h" | "hour" => 3600.0,
            _ => 1.0,
        };
        *seconds.get_or_insert(0.0) += number * scale;
        rest = after;
    }
    Duration::try_from_secs_f64(seconds?).ok()
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use FaultKind::{ContextOverflow, Error, Permanent};

    use super::*;

    const DOWN: FaultKind = FaultKind::Unavailable { retry_after: None };

    fn wait(millis: u64) -> FaultKind {
        FaultKind::Unavailable { retry_after: Some(Duration::from_millis(millis)) }
    }

    #[test]
    fn errors_are_classed_by_what_can_be_done() {
        for (text, kind) in [
            ("429 Rate limit reached for gpt-4o", DOWN),
            ("429 Rate limit reached. Please try again in 1m20.5s. Visit", wait(80_500)),
            ("Rate limit reached. Please try again in 250ms.", wait(250)),
            ("429 Too many. Please retry after 3 seconds.", wait(3000)),
            ("[429 Too Many] You exceeded your current quota. Please retry in 34s.", wait(34_000)),
            ("429 try again in 99999999999999999999999999 hours", DOWN),
            (r#"529 {"type":"error","error":{"type":"overloaded_error"}}"#, DOWN),
            ("Request failed with status code 503", DOWN),
            ("502 <html>", DOWN),
            ("Connection error.", DOWN),
            ("500 The server had an error", Error),
            ("terminated", Error),
            ("Recursion limit of 503 reached without hitting a stop condition.", Error),
            ("the tool returned 401 rows, id: 4290", Error),
            ("429 You exceeded your current quota, please check your plan", Permanent),
            ("400 Your credit balance is too low to access the API", Permanent),
            ("401 Incorrect API key provided", Permanent),
            ("404 The model `gpt-9` does not exist", Permanent),
            (r#"{ "type": "illegal_model_request", "info": "Mock|x" }"#, Permanent),
            ("Agent not found", Permanent),
            ("400 This model's maximum context length is 8192 tokens", ContextOverflow),
            ("400 prompt is too long: 210000 tokens > 200000 maximum", ContextOverflow),
            (r#"{"type":"INPUT_LENGTH","info":"9000 / 8000"}"#, ContextOverflow),
        ] {
            assert_eq!(classify_error(text, None).kind, kind, "{text}");
            let wrapped = format!("An error occurred while processing the request: {text}");
            assert_eq!(classify_error(&wrapped, None).kind, kind, "{wrapped}");
        }
    }

    #[test]
    fn a_given_status_counts_but_no_credit_counts_more() {
        assert_eq!(classify_error("", Some(504)).kind, DOWN);
        assert_eq!(classify_error("no", Some(403)).kind, Permanent);
        assert_eq!(classify_error(r#"{"code":"insufficient_quota"}"#, Some(429)).kind, Permanent);
    }

    #[test]
    fn the_message_is_bounded_and_holds_no_nul() {
        let message = classify_error(&format!("\0{}", "é".repeat(5000)), None).message;
        assert_eq!(message, format!("\u{fffd}{}", "é".repeat(999)));
    }
}
