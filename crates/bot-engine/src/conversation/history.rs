//! The messages that the model sees, and which of them a summary may replace.

use crate::model::Message;
use crate::text::elide;

#[derive(Debug, Default)]
pub(crate) struct History {
    messages: Vec<Message>,
    /// Where each [`Pin`] is among the messages.
    pins: [Option<usize>; 3],
}

/// A message that compaction keeps word for word.
#[derive(Debug, Clone, Copy)]
pub(super) enum Pin {
    Task,
    LatestFromUser,
    Instruction,
}

/// The oldest part of a history, written out to be summarised.
pub(crate) struct Excerpt {
    pub(crate) text: String,
    /// How many messages follow it.
    pub(crate) kept: usize,
}

impl History {
    pub(crate) fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// The size of what compaction could replace.
    pub(crate) fn unpinned_bytes(&self) -> usize {
        let unpinned = self.messages.iter().enumerate().filter(|(at, _)| !self.is_pinned(*at));
        unpinned.map(|(_, message)| message.bytes()).sum()
    }

    /// The oldest messages that fit in `limit` bytes. They include at least one of the model's
    /// turns, elided if need be, so compacting again and again comes to an end.
    pub(crate) fn excerpt(&self, limit: usize) -> Option<Excerpt> {
        let first_turn = self.messages.iter().position(|m| matches!(m, Message::Assistant(_)))?;
        let mut bytes = 0;
        let mut cut = None;
        for (at, message) in self.messages.iter().enumerate() {
            bytes += message.bytes();
            if bytes > limit && cut.is_some() {
                break;
            }
            // A call and its results stay together.
            let parts_a_call = matches!(self.messages.get(at + 1), Some(Message::Tool { .. }));
            if at >= first_turn && !parts_a_call {
                cut = Some(at + 1);
            }
        }
        let (oldest, kept) = self.messages.split_at(cut?);
        let text = oldest.iter().map(written_out).collect::<Vec<_>>().join("\n\n");
        Some(Excerpt { text: elide(&text, limit).into_owned(), kept: kept.len() })
    }

    pub(super) fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    pub(super) fn push_pinned(&mut self, pin: Pin, text: String) {
        self.pins[pin as usize] = Some(self.messages.len());
        self.push(Message::User(text));
    }

    pub(super) fn unpin(&mut self, pin: Pin) {
        self.pins[pin as usize] = None;
    }

    pub(super) fn pinned(&self, pin: Pin) -> Option<&str> {
        match self.messages.get(self.pins[pin as usize]?)? {
            Message::User(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn compact(&mut self, summary: &str, kept: usize) {
        let cut = self.messages.len().saturating_sub(kept);
        let old = std::mem::take(self);
        let mut messages = old.messages.into_iter().enumerate();
        let keep = |new: &mut Self, (at, message), always| {
            let pin = old.pins.iter().position(|&pinned| pinned == Some(at));
            if let Some(pin) = pin {
                new.pins[pin] = Some(new.messages.len());
            }
            if always || pin.is_some() {
                new.push(message);
            }
        };
        messages.by_ref().take(cut).for_each(|message| keep(self, message, false));
        self.push(Message::User(format!("A summary of the conversation so far:\n{summary}")));
        messages.for_each(|message| keep(self, message, true));
    }

    fn is_pinned(&self, at: usize) -> bool {
        self.pins.contains(&Some(at))
    }
}

fn written_out(message: &Message) -> String {
    match message {
        Message::User(text) => format!("User: {text}"),
        Message::Tool { output, .. } => format!("Tool result: {output}"),
        Message::Assistant(turn) => {
            let calls = turn.calls.iter().map(|c| format!("\nCalled {} {}", c.name, c.arguments));
            format!("Assistant: {}{}", turn.text, calls.collect::<String>())
        }
    }
}
