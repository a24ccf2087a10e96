//! The headers by which an entry says who is calling, and for how long it can wait.

use std::time::Duration;

use serde_json::Value;
use service_kit::ApiKeys;
use strsim::damerau_levenshtein;
use supervisor::Caller;

use super::{Entry, Report};

const AUTHORIZATION: &str = "Authorization";
const USER: &str = "X-Forge-User";
const CONVERSATION: &str = "X-Forge-Conversation";
const WAIT: &str = "X-Forge-Wait";
const MAX_TYPOS: usize = 3;

const USER_ID: &str = "{{LIBRECHAT_USER_ID}}";
const CONVERSATION_ID: &str = "{{LIBRECHAT_BODY_CONVERSATIONID}}";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn check(report: &mut Report, entry: &Entry<'_>, keys: Option<&ApiKeys>) {
    let header = |wanted: &str| {
        let found = entry.headers().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| {
            value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into())
        })
    };
    let mut fault = |finding: &str, cure: &str| entry.fault(report, finding, cure);

    for (name, value) in entry.headers() {
        if let Some(meant) = misspelling_of(name) {
            fault(&format!("Forge knows no header {name}"), &format!("Write {meant}."));
        }
        if !value.is_string() {
            fault(&format!("the value of {name} is not text"), "Put it in single quotes.");
        }
    }
    let admin_key = entry.fields["apiKey"]["key"].as_str();
    if admin_key.is_some_and(|key| key.contains("LIBRECHAT_BODY_")) {
        fault(
            "with the conversation in `apiKey`, a call may carry another run's",
            &format!("Remove `apiKey`, and add the header {CONVERSATION}: '{CONVERSATION_ID}'."),
        );
    }
    if let Some(keys) = keys.filter(|_| entry.fields["apiKey"].is_null())
        && !header(AUTHORIZATION).is_some_and(|value| may_hold_key(&value, keys))
    {
        fault(
            "it does not send Forge's key",
            "Set the header Authorization: 'Bearer ${FORGE_API_KEY}'.",
        );
    }
    // The discovery server treats all callers alike, and never waits.
    if entry.is_called("discovery") {
        return;
    }

    if header(USER).as_deref() != Some(USER_ID) {
        fault(
            "it does not say which user is calling",
            &format!("Set the header {USER}: '{USER_ID}'."),
        );
    }
    if header(CONVERSATION).is_some_and(|value| value != CONVERSATION_ID) {
        let cure = format!("Set the header {CONVERSATION}: '{CONVERSATION_ID}'.");
        fault("it does not say which conversation is calling", &cure);
    }
    let Ok(wait) = header(WAIT).map(|seconds| seconds.parse().map(Duration::from_secs)).transpose()
    else {
        return fault(
            &format!("{WAIT} is not a number of seconds"),
            &format!("Set {WAIT}: '840'."),
        );
    };
    let timeout = match entry.fields.get("timeout").map(Value::as_u64) {
        None => DEFAULT_TIMEOUT,
        Some(Some(milliseconds)) => Duration::from_millis(milliseconds),
        Some(None) => {
            return fault("`timeout` is not a number", "Give milliseconds, without quotes.");
        }
    };
    let wait = Caller::granted_wait(wait);
    if timeout <= wait {
        fault(
            &format!("LibreChat gives up after {timeout:?}, and Forge may wait for {wait:?}"),
            &format!("Set `timeout: {}`, in milliseconds.", (wait + DEFAULT_TIMEOUT).as_millis()),
        );
    }
}

fn misspelling_of(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    let known = [AUTHORIZATION, USER, CONVERSATION, WAIT];
    let distances = known.map(|known| (damerau_levenshtein(&name, &known.to_lowercase()), known));
    let (typos, nearest) = distances.into_iter().min()?;
    (typos > 0 && (typos <= MAX_TYPOS || name.contains("forge"))).then_some(nearest)
}

/// What a placeholder stands for is known only to LibreChat.
fn may_hold_key(header: &str, keys: &ApiKeys) -> bool {
    let is_placeholder =
        |key: &str| key.ends_with('}') && (key.starts_with("${") || key.starts_with("{{"));
    match header.split_once(' ') {
        Some((scheme, key)) => {
            scheme.eq_ignore_ascii_case("bearer")
                && (is_placeholder(key.trim()) || keys.admits(key.trim()))
        }
        None => is_placeholder(header),
    }
}
