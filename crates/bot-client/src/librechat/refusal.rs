//! Recognises LibreChat's limits and bans, most of which arrive as HTTP 200.

use std::time::Duration;

use monitor_core::{Fault, FaultKind};
use reqwest::StatusCode;
use serde_json::Value;

use crate::http::{Reply, permanent, unavailable};
use crate::{Limit, read_json};

pub(super) enum Refusal {
    /// It counts towards a ban.
    Limit(Limit),
    Ban,
    Other(String),
}

impl Refusal {
    pub(super) fn read(reply: &mut Reply) -> Option<Self> {
        match reply.status {
            StatusCode::TOO_MANY_REQUESTS => Self::from_reason(&reply.json()?),
            StatusCode::FORBIDDEN => {
                reply.complaint().message?.contains("banned").then_some(Self::Ban)
            }
            StatusCode::OK => {
                let (_, data) = reply.body.rsplit_once("event: error\ndata:")?;
                let frame: Value = read_json(&mut data.to_owned()).ok()?;
                let text =
                    ["text", "message", "error"].iter().find_map(|key| frame[key].as_str())?;
                let reason = read_json(&mut text.to_owned()).ok();
                let known = reason.as_ref().and_then(Self::from_reason);
                Some(known.unwrap_or_else(|| Self::Other(text.to_owned())))
            }
            _ => None,
        }
    }

    fn from_reason(reason: &Value) -> Option<Self> {
        // A limit that was set in `.env` is sent as a string.
        let number =
            |key: &str| reason[key].as_f64().or_else(|| reason[key].as_str()?.parse().ok());
        let limit = match reason["type"].as_str()? {
            "ban" => return Some(Self::Ban),
            "concurrent" => Limit::Concurrent((number("limit")? as u32).max(1)),
            "message_limit" => {
                let per_minute = number("max")? / number("windowInMinutes").unwrap_or(1.0);
                Limit::StartsPerMinute((per_minute as u32).max(1))
            }
            _ => return None,
        };
        Some(Self::Limit(limit))
    }

    pub(super) fn fault(&self, retry_after: Option<Duration>) -> Fault {
        let over = |limit: String, setting: &str| {
            let message = format!("LibreChat allows {limit}; lower {setting} to fit");
            Fault::new(FaultKind::Unavailable { retry_after }, message)
        };
        match self {
            Self::Limit(Limit::Concurrent(limit)) => {
                over(format!("{limit} runs at once"), "LIBRECHAT_MAX_CONCURRENT")
            }
            Self::Limit(Limit::StartsPerMinute(limit)) => {
                over(format!("{limit} messages a minute"), "LIBRECHAT_STARTS_PER_MINUTE")
            }
            Self::Ban => unavailable(
                "LibreChat has banned the service account or its address; \
                 the ban ends after BAN_DURATION, by default two hours",
            ),
            Self::Other(text) => permanent(format!("LibreChat refused the request: {text:.300}")),
        }
    }
}
