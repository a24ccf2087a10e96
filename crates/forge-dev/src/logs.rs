//! The services' JSON logs, for a person at a terminal.

use serde_json::{Map, Value};

/// The warnings and errors in `log`, and whatever in it is not a JSON line.
pub(crate) fn readable(log: &str) -> impl Iterator<Item = String> {
    let shows_all = std::env::var_os("RUST_LOG").is_some();
    log.lines().filter_map(move |line| {
        let Ok(mut fields) = serde_json::from_str::<Map<String, Value>>(line) else {
            return Some(line.to_owned());
        };
        let [level, message, ..] = ["level", "message", "timestamp", "target"]
            .map(|name| fields.shift_remove(name).unwrap_or_default());
        let (level, message) = (level.as_str()?, message.as_str().unwrap_or_default());
        let details: String =
            fields.iter().map(|(name, value)| format!(" {name}={value}")).collect();
        (shows_all || matches!(level, "WARN" | "ERROR"))
            .then(|| format!("{level} {message}{details}"))
    })
}
