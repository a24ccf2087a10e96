//! Replaces the oldest messages with a summary when a conversation outgrows the context.

use monitor_core::{Fault, FaultKind};

use super::{Driver, Halt};
use crate::conversation::Entry;
use crate::model::BYTES_PER_TOKEN;
use crate::text::elide;

/// A model that cannot read this much cannot be helped.
const MIN_EXCERPT_BYTES: usize = 1024;

const SUMMARISER: &str = "You summarise the first part of an agent's conversation, so that the \
    agent can go on without it. Keep what was asked, what was decided, which calls were made and \
    what came of them, every name, id and path that may be needed, and what remains to be done. \
    Reply with only the summary, and keep it short.";

impl Driver<'_> {
    /// How many bytes to summarise before a request of this size is sent, if any.
    pub(super) fn compaction_due(&self, request_bytes: usize) -> Option<usize> {
        let tokens = self.shared.models.context_tokens(self.model(), self.bot.context_tokens);
        let context = tokens.saturating_mul(BYTES_PER_TOKEN);
        let is_full = request_bytes > context / 4 * 3;
        // Where the prompt and the task fill the context, a summary of the little else gains nothing.
        (is_full && self.conversation().history.unpinned_bytes() > context / 4)
            .then_some(context / 2)
    }

    /// Summarises up to `limit` bytes. Fails with the `overflow` if nothing is left to summarise.
    pub(super) async fn compact(
        &mut self,
        mut limit: usize,
        overflow: Option<Fault>,
    ) -> Result<(), Halt> {
        loop {
            limit = limit.max(MIN_EXCERPT_BYTES);
            let Some(excerpt) = self.conversation().history.excerpt(limit) else {
                return overflow.map_or(Ok(()), |fault| Err(fault.into()));
            };
            let sent = excerpt.text.len().min(limit);
            match self.consult(SUMMARISER, excerpt.text).await {
                Ok(summary) if summary.trim().is_empty() => {
                    let message =
                        "the model gave no summary of the conversation, which is too long";
                    return Err(Fault::new(FaultKind::ContextOverflow, message).into());
                }
                Ok(summary) => {
                    let summary = elide(summary.trim(), limit / 2).into_owned();
                    let kept = excerpt.kept;
                    return self.journal.record([Entry::Compacted { summary, kept }]).await;
                }
                Err(fault)
                    if fault.kind == FaultKind::ContextOverflow && sent > MIN_EXCERPT_BYTES =>
                {
                    limit = sent / 2;
                }
                Err(fault) => return Err(fault.into()),
            }
        }
    }
}
