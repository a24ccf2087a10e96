//! A reply while it is being received, and the checks that turn it into a [`Turn`].

use std::collections::VecDeque;

use bot_client::read_json;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::message::SealedReasoning;
use super::{Call, Delta, Turn};
use crate::text::elide;

const MAX_TOOL_NAME: usize = 64;
const MAX_QUOTED_ARGUMENTS: usize = 400;

#[derive(Debug, Default)]
pub(super) struct Draft {
    pub(super) text: String,
    pub(super) calls: Vec<DraftCall>,
    pub(super) sealed: Vec<Value>,
    /// Input and output tokens, as reported.
    pub(super) tokens: Option<(u64, u64)>,
    pub(super) finish: Option<Finish>,
    /// What has arrived and was not yet handed on.
    pub(super) deltas: VecDeque<Delta>,
    pub(super) written_bytes: usize,
    pub(super) is_from_ollama: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct DraftCall {
    pub(super) index: Option<u64>,
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finish {
    Whole,
    Truncated,
}

/// Why a reply cannot go on.
#[derive(Debug)]
pub(super) enum Failure {
    Reported(Value),
    Unreadable(serde_json::Error),
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error)
    }
}

impl Draft {
    pub(super) fn add_text(&mut self, text: String) {
        if !text.is_empty() {
            self.text += &text;
            self.written_bytes += text.len();
            self.deltas.push_back(Delta::Text(text));
        }
    }

    pub(super) fn add_reasoning(&mut self, text: String) {
        if !text.is_empty() {
            self.written_bytes += text.len();
            self.deltas.push_back(Delta::Reasoning(text));
        }
    }

    pub(super) fn add_progress(&mut self, bytes: usize) {
        self.written_bytes += bytes;
        self.deltas.push_back(Delta::Progress);
    }

    /// Drops reasoning that the server left in the text.
    pub(super) fn strip_thinking(&mut self) {
        if let Some(rest) = self.text.trim_start().strip_prefix("<think>") {
            let said = rest.split_once("</think>").map_or("", |(_, said)| said);
            self.text = said.trim_start().to_owned();
        }
    }

    pub(super) fn into_turn(self, model: &str) -> Turn {
        let cut = (self.finish == Some(Finish::Truncated)).then_some(self.calls.len());
        let mut calls: Vec<Call> = Vec::with_capacity(self.calls.len());
        for mut call in self.calls {
            if call.id.is_empty() || calls.iter().any(|earlier| earlier.id == call.id) {
                // Nine letters and digits suit every provider's rule for ids.
                call.id = Uuid::new_v4().simple().to_string()[..9].to_owned();
            }
            calls.push(call.check(cut == Some(calls.len() + 1)));
        }
        let sealed = (!self.sealed.is_empty())
            .then(|| SealedReasoning { model: model.to_owned(), items: self.sealed });
        Turn { text: self.text, calls, sealed }
    }
}

impl DraftCall {
    fn check(mut self, was_cut: bool) -> Call {
        let arguments = if was_cut {
            Err("the output limit was reached in the middle of it. Send less at once".to_owned())
        } else if matches!(self.arguments.trim(), "" | "null") {
            Ok(Map::new())
        } else {
            read_json::<Map<_, _>>(&mut self.arguments).map_err(|error| {
                let sent = elide(&self.arguments, MAX_QUOTED_ARGUMENTS);
                format!("its arguments must be one JSON object ({error}). You sent: {sent}")
            })
        };
        // A past call with a name outside this alphabet fails every later request.
        let legal = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let name: String = self.name.trim().chars().take(MAX_TOOL_NAME).map(legal).collect();
        Call {
            id: self.id,
            name: if name.is_empty() { "unnamed".to_owned() } else { name },
            flaw: arguments.as_ref().err().map(|why| format!("this call was not run: {why}")),
            arguments: Value::Object(arguments.unwrap_or_default()).to_string(),
        }
    }
}
