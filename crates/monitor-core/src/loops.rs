//! Noticing an agent that goes round in circles, in memory that does not grow with its output.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::decision::Finding;
use crate::text::seconds;
use crate::{Moment, Rule, ToolCall};

const MAX_CYCLE: usize = 5;
const ROUNDS: usize = 5;
/// A call that takes this long is waiting for something.
const WAITING_CALL: Duration = Duration::from_secs(2);
/// Calls this far apart are a slow poll.
const SLOW_POLL: Duration = Duration::from_secs(30);

/// Finds the same calls with the same results, cycle after cycle.
#[derive(Debug, Clone, Default)]
pub(crate) struct CallLoop {
    recent: VecDeque<u64>,
    last_closed: Option<Moment>,
}

impl CallLoop {
    pub(crate) fn observe(
        &mut self,
        now: Moment,
        call: &ToolCall,
        took: Duration,
    ) -> Option<Finding> {
        let gap = self.last_closed.replace(now).map(|last| now.since(last));
        if took >= WAITING_CALL || gap.is_some_and(|gap| gap >= SLOW_POLL) {
            self.forget();
            return None;
        }

        let mut hasher = DefaultHasher::new();
        (&call.name, &call.arguments, call.result.as_ref().map(|result| &result.output))
            .hash(&mut hasher);
        self.recent.push_front(hasher.finish());
        self.recent.truncate(MAX_CYCLE * ROUNDS);

        let recent = &self.recent;
        let cycle = (1..=recent.len() / ROUNDS)
            .find(|&cycle| (cycle..cycle * ROUNDS).all(|at| recent[at] == recent[at - cycle]))?;
        Some(Finding::new(
            Rule::Loop,
            format!("the same calls with the same results, {ROUNDS} times over"),
            format!("a cycle of {cycle} ending in {}, {ROUNDS} times over", call.name),
        ))
    }

    pub(crate) fn forget(&mut self) {
        self.recent.clear();
    }
}

const MAX_PERIOD_BYTES: u32 = 4096;
const REPEATED_BYTES: u64 = 16 * 1024;
/// Repetitive data that arrives in a burst and then ends is an answer, not a loop.
const REPEATED_FOR: Duration = Duration::from_secs(10);

/// Finds text that repeats without end.
///
/// `window` is a rolling hash of the last 64 bytes, and `anchor` is one of its past values. Text
/// with a period comes back to the anchor again and again, with the same stretch in between.
#[derive(Debug, Clone, Default)]
pub(crate) struct TextLoop {
    window: u64,
    anchor: Option<u64>,
    stretch: Stretch,
    period: Option<Stretch>,
    repeated_bytes: u64,
    repeating_since: Option<Moment>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Stretch {
    bytes: u32,
    checksum: u64,
}

impl TextLoop {
    pub(crate) fn observe(&mut self, now: Moment, text: &str) -> Option<Finding> {
        text.bytes().for_each(|byte| self.push(now, byte));
        let lasted = now.since(self.repeating_since?);
        (self.repeated_bytes >= REPEATED_BYTES && lasted >= REPEATED_FOR).then(|| {
            Finding::new(
                Rule::Loop,
                format!("the same text for {REPEATED_BYTES} bytes and {}", seconds(REPEATED_FOR)),
                format!("the same text for {} bytes and {}", self.repeated_bytes, seconds(lasted)),
            )
        })
    }

    fn push(&mut self, now: Moment, byte: u8) {
        const SCRAMBLE: u64 = 0x9E37_79B9_7F4A_7C15;
        let scrambled = u64::from(byte).wrapping_mul(SCRAMBLE).rotate_left(29);
        self.window = (self.window << 1).wrapping_add(scrambled);
        let Some(anchor) = self.anchor else {
            self.anchor = Some(self.window);
            return;
        };

        self.stretch.bytes += 1;
        self.stretch.checksum = self.stretch.checksum.wrapping_mul(SCRAMBLE) ^ scrambled;
        if self.window == anchor {
            let stretch = std::mem::take(&mut self.stretch);
            if *self.period.get_or_insert(stretch) == stretch {
                self.repeated_bytes += u64::from(stretch.bytes);
                self.repeating_since.get_or_insert(now);
            } else {
                self.drop_anchor();
            }
        } else if self.stretch.bytes >= self.period.map_or(MAX_PERIOD_BYTES, |period| period.bytes)
        {
            self.drop_anchor();
        }
    }

    fn drop_anchor(&mut self) {
        *self = Self { window: self.window, ..Self::default() };
    }
}
