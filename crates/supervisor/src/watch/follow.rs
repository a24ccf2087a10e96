//! Following a run to its end, through cut streams and outages.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bot_client::Attachment;
use futures::StreamExt;
use futures::stream::BoxStream;
use monitor_core::{Ending, Moment, Outcome, RunEvent, back_off};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{RETRY_INTERVAL, Released, Target, Watch};
use crate::clock;

/// Steps are saved one to two beats after they happen, so a short run needs no write of its own.
const SAVE_BEAT: Duration = Duration::from_millis(100);
/// How long a start that was sent in its last moment may take to show.
const START_LATENCY: Duration = Duration::from_secs(2);
/// How long a new stream gets to bring its snapshot before its silence is believed.
const SNAPSHOT_WAIT: Duration = Duration::from_secs(2);
/// How long an abort gets to end the stream before the run is looked for again.
const ABORT_WAIT: Duration = Duration::from_secs(1);
/// With every clock stopped, only a new stream shows whether the old one is still alive.
const PAUSED_RECHECK: Duration = Duration::from_secs(60);
/// The end of a wait leaves no signal, and neither does the death of the replica that served it.
const CHILD_WAIT_RECHECK: Duration = Duration::from_secs(2);
const MIN_ATTACH_INTERVAL: Duration = Duration::from_millis(100);
/// The longest pause between looks at a runtime that is down.
const MAX_ATTACH_BACK_OFF: Duration = Duration::from_secs(4);
/// How long a job that is to stop waits for a runtime that is down, before it ends unconfirmed.
const UNCONFIRMED_STOP: Duration = Duration::from_secs(60);

/// What is known of the run's start.
#[derive(Debug, Clone, Copy)]
pub(super) enum Start {
    Certain,
    /// It may have been sent, or may yet be by the watch that had the job before.
    Uncertain {
        sendable_until: Instant,
    },
}

/// When each thing that a live stream's watch must do next falls due.
struct Agenda {
    /// When the stream was asked for. Its snapshot may be that old, however late it arrives.
    asked: Moment,
    attached: Moment,
    has_spoken: bool,
    save_at: Option<Moment>,
    mail_read: Moment,
    abort_sent: Option<Moment>,
}

impl Watch {
    pub(super) async fn follow(
        &mut self,
        target: &Target,
        mut start: Start,
    ) -> Result<Outcome, Released> {
        let mut failures = 0;
        let mut first_missed = None;
        loop {
            let (asked, asked_at) = (Instant::now(), clock::now());
            let attachment = match target.runtime.attach(&target.run).await {
                Ok(attachment) => attachment,
                Err(fault) => {
                    if failures == 0 {
                        tracing::warn!(%fault, "lost sight of the run");
                    }
                    if Box::pin(self.sit_out_outage(failures)).await? {
                        return Ok(Outcome::bare(Ending::Aborted));
                    }
                    (failures, first_missed) = (failures + 1, None);
                    continue;
                }
            };
            failures = 0;
            self.monitor.handle_sight(clock::now(), true);

            match (attachment, start) {
                (Attachment::Ended(outcome), _) => return Ok(*outcome),
                (Attachment::Live(events), _) => {
                    start = Start::Certain;
                    if let Some(outcome) = self.read(target, events, asked_at).await? {
                        return Ok(outcome);
                    }
                    sleep_until(asked + MIN_ATTACH_INTERVAL).await;
                }
                (Attachment::Absent, Start::Certain) => return Ok(Outcome::bare(Ending::Vanished)),
                (Attachment::Absent, Start::Uncertain { sendable_until }) => {
                    // Counted from an answer, since a runtime that hung has the start still to read.
                    let missed = *first_missed.get_or_insert_with(Instant::now);
                    if asked >= missed.max(sendable_until) + START_LATENCY {
                        return Err(self.requeue().await);
                    }
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// Returns whether to end the job without having seen its run stop.
    async fn sit_out_outage(&mut self, failures: u32) -> Result<bool, Released> {
        self.monitor.handle_sight(clock::now(), false);
        if self.monitor.has_unsaved() {
            self.save().await;
        }
        let pause = back_off(failures, MAX_ATTACH_BACK_OFF, fastrand::f64());
        if timeout(pause, self.bell.rung.notified()).await.is_ok() {
            self.read_mail().await?;
        }
        let unseen_for =
            self.monitor.ledger().troubled_since().map(|since| clock::now().since(since));
        Ok(self.mailbox.mail.stop.is_some() && unseen_for >= Some(UNCONFIRMED_STOP))
    }

    /// Reads one stream. `None` means that the run is to be looked for again.
    async fn read(
        &mut self,
        target: &Target,
        mut events: BoxStream<'static, RunEvent>,
        asked: Moment,
    ) -> Result<Option<Outcome>, Released> {
        let mut now = clock::now();
        let mut agenda = Agenda {
            asked,
            attached: now,
            has_spoken: false,
            save_at: None,
            mail_read: now,
            abort_sent: None,
        };
        let bell = Arc::clone(&self.bell);
        let mut rung = pin!(bell.rung.notified());
        let mut alarm_at = now;
        let mut alarm = pin!(sleep_until(clock::instant_of(now)));

        loop {
            // Progress only ever puts things off. Rather than be moved for each token, the alarm
            // goes off early and finds nothing to do.
            let due = self.next_due(&mut agenda, now);
            if due < alarm_at || alarm.is_elapsed() {
                alarm_at = due;
                alarm.as_mut().reset(clock::instant_of(due));
            }

            tokio::select! {
                event = events.next() => match event {
                    None => return Ok(None),
                    Some(RunEvent::Ended(outcome)) => return Ok(Some(outcome)),
                    Some(event) => {
                        now = clock::now();
                        agenda.has_spoken = true;
                        self.monitor.handle_event(now, event, &self.mailbox.mail);
                        continue;
                    }
                },
                () = &mut rung => {
                    rung.set(bell.rung.notified());
                    self.read_mail().await?;
                    agenda.mail_read = clock::now();
                }
                () = &mut alarm => {}
            }
            if !Box::pin(self.attend(target, &mut agenda)).await? {
                return Ok(None);
            }
            now = clock::now();
        }
    }

    fn next_due(&self, agenda: &mut Agenda, now: Moment) -> Moment {
        if self.monitor.has_unsaved() {
            agenda.save_at.get_or_insert_with(|| clock::next_beat(now, SAVE_BEAT));
        }
        let check_at = match (self.must_stop(), agenda.abort_sent) {
            (true, None) => now,
            (true, Some(sent)) => sent + ABORT_WAIT,
            (false, _) => self.check_at(agenda),
        };
        let mail_at = self.mailbox.waits_for_child.then(|| agenda.mail_read + CHILD_WAIT_RECHECK);
        let offer_at = self.has_letters_to_offer().then(|| agenda.mail_read + RETRY_INTERVAL);
        [agenda.save_at, mail_at, offer_at].into_iter().flatten().fold(check_at, Moment::min)
    }

    fn check_at(&self, agenda: &Agenda) -> Moment {
        match self.monitor.poll_timeout() {
            Some(limit) if agenda.has_spoken => limit,
            Some(limit) if limit > agenda.attached => limit,
            Some(_) => agenda.attached + SNAPSHOT_WAIT,
            None => agenda.attached + PAUSED_RECHECK,
        }
    }

    /// Does what is due, and returns whether to go on with the same stream.
    async fn attend(&mut self, target: &Target, agenda: &mut Agenda) -> Result<bool, Released> {
        let now = clock::now();
        if self.mailbox.waits_for_child && now >= agenda.mail_read + CHILD_WAIT_RECHECK {
            self.read_mail().await?;
            agenda.mail_read = now;
        }
        if self.has_letters_to_offer() {
            self.offer_letters(target).await;
            agenda.mail_read = clock::now();
        }

        if !self.must_stop() && now >= self.check_at(agenda) {
            // Silence on an old stream may be a dead link, or this process having stood still.
            // Only one that was asked for after the limit had passed can show that the run is silent.
            let can_die_unseen =
                target.capabilities.reports_progress && !target.capabilities.in_process;
            match self.monitor.poll_timeout() {
                Some(limit) if limit <= agenda.asked || !can_die_unseen => {
                    self.monitor.handle_timeout(now)
                }
                _ if can_die_unseen => return Ok(false),
                _ => agenda.attached = now,
            }
        }

        if self.must_stop() {
            match agenda.abort_sent {
                Some(sent) if now >= sent + ABORT_WAIT => return Ok(false),
                Some(_) => {}
                None => {
                    self.abort(target).await?;
                    agenda.abort_sent = Some(clock::now());
                }
            }
        }

        if agenda.save_at.take_if(|at| now >= *at).is_some()
            && self.monitor.has_unsaved()
            && !self.save().await
        {
            agenda.save_at = Some(clock::now() + RETRY_INTERVAL);
        }
        Ok(true)
    }
}
