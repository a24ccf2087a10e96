//! Aborting a run: record the intent, send it in time, and own up if it hit another.

use std::time::Duration;

use bot_client::AbortVerdict;
use tokio::time::{Instant, sleep};

use super::{Released, Target, Watch, persist};

/// How long after the write that proves the job to be this watch's an abort may be sent.
/// It is shorter than any lease, so that a process that stood still sends none.
const SEND_WINDOW: Duration = Duration::from_secs(2);
/// How long other runs wait for a verdict that does not come.
const TURN_LASTS: Duration = Duration::from_secs(6);
const TURN_POLL: Duration = Duration::from_millis(50);

impl Watch {
    /// Sends one abort. Whether the run has stopped is seen on its stream.
    pub(super) async fn abort(&mut self, target: &Target) -> Result<(), Released> {
        let send_by = self.record_intent().await?;
        let verdict = if target.runtime.capabilities().aborts_can_miss {
            self.abort_in_turn(target).await?
        } else {
            send(target, send_by).await
        };
        self.monitor.handle_abort(matches!(verdict, Some(AbortVerdict::Stopped) | None));
        Ok(())
    }

    async fn record_intent(&mut self) -> Result<Instant, Released> {
        loop {
            let send_by = Instant::now() + SEND_WINDOW;
            // An unreadable record is left as it is, for a person to look at.
            if self.unreadable.is_none() && self.save().await {
                return Ok(send_by);
            }
            self.read_mail().await?;
            if self.unreadable.is_some() {
                return Ok(send_by);
            }
            sleep(TURN_POLL).await;
        }
    }

    /// While the turn is held no attempt on this runtime is concluded, so a run that is hit by
    /// mistake is known for a victim before anything is made of its ending.
    async fn abort_in_turn(&mut self, target: &Target) -> Result<Option<AbortVerdict>, Released> {
        let supervisor = self.supervisor.clone();
        let store = &supervisor.store;
        let _first_in_line = supervisor.abort_line.lock().await;
        let (turn, send_by) = loop {
            let send_by = Instant::now() + SEND_WINDOW;
            if let Ok(Some(turn)) =
                store.take_abort_turn(&self.attempt.runtime, &self.fence, TURN_LASTS).await
            {
                break (turn, send_by);
            }
            sleep(TURN_POLL).await;
            self.read_mail().await?;
        };

        // With no verdict the abort may still land anywhere, so the turn is left to lapse.
        let Some(verdict) = send(target, send_by).await else { return Ok(None) };
        let hit = match verdict {
            AbortVerdict::Misdirected(conversation) => Some(conversation),
            AbortVerdict::Stopped | AbortVerdict::NotRunning => None,
        };
        let victim = persist("record an abort", || store.end_abort_turn(&turn, hit)).await;
        if let Some(conversation) = hit {
            tracing::warn!(%conversation, "the runtime aborted another run in place of this one");
        }
        supervisor.hint_mail(victim);
        Ok(Some(verdict))
    }
}

async fn send(target: &Target, send_by: Instant) -> Option<AbortVerdict> {
    let verdict = target.runtime.abort(&target.run, send_by.into_std()).await;
    verdict.inspect_err(|fault| tracing::warn!(%fault, "could not abort the run")).ok()
}
