//! Reading a job's mail, and offering its letters to the live run.

use std::sync::atomic::Ordering;

use super::{Released, Target, Watch, persist};
use crate::clock;

impl Watch {
    pub(super) async fn read_mail(&mut self) -> Result<(), Released> {
        let (store, fence) = (&self.supervisor.store, &self.fence);
        self.mailbox = persist("read mail", || store.mailbox(fence)).await.ok_or(Released)?;
        self.bell.signals_read.store(self.mailbox.signals, Ordering::Relaxed);
        if self.monitor.has_begun() {
            self.monitor.handle_child_wait(clock::now(), self.mailbox.waits_for_child);
        }
        Ok(())
    }

    pub(super) fn has_letters_to_offer(&self) -> bool {
        !(self.mailbox.unoffered.is_empty() && self.mailbox.answers.is_empty())
    }

    /// A message that the run does not take waits for the next turn. An answer to an approval has
    /// no other way in, so one that could not be sent stays, to be offered again.
    pub(super) async fn offer_letters(&mut self, target: &Target) {
        let Target { runtime, run, .. } = target;
        let mut offered = Vec::new();

        for id in std::mem::take(&mut self.mailbox.unoffered) {
            let name = id.to_string();
            let message = self.mailbox.mail.messages.iter().find(|message| message.id == name);
            let taken = match message {
                _ if self.monitor.ledger().has_heard_message(&name) => true,
                Some(message) if !self.must_stop() => {
                    runtime.steer(run, &name, &message.text).await == Ok(true)
                }
                _ => false,
            };
            offered.push((id, taken));
        }

        for answer in std::mem::take(&mut self.mailbox.answers) {
            match runtime.answer_approval(run, &answer.approval_id, answer.approve).await {
                Ok(taken) => {
                    if taken {
                        self.monitor.handle_approval(clock::now(), None);
                    }
                    offered.push((answer.id, taken));
                }
                Err(fault) => {
                    tracing::debug!(%fault, "could not answer an approval");
                    self.mailbox.answers.push(answer);
                }
            }
        }

        for (id, taken) in offered {
            persist("record a delivery", || self.supervisor.store.mark_offered(id, taken)).await;
        }
    }
}
