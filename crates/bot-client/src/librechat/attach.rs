//! Finds a run: on its stream while it is live, and in the stored messages afterwards.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use monitor_core::{Ending, Fault, Outcome, RunEvent};
use reqwest::header::CONTENT_TYPE;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::Client;
use super::content::{Message, is_id};
use super::frames::{Last, Translator};
use super::http::LIBRECHAT;
use crate::http::unavailable;
use crate::{Attachment, Run, sse};

/// 0.8.7 stores an aborted answer only after the run has gone. These are the waits between looks.
const SAVE_WAITS: [Duration; 3] =
    [Duration::from_millis(20), Duration::from_millis(100), Duration::from_millis(400)];
/// How long to wait for a stream to close after its last frame, so that its connection is reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

type Frames = BoxStream<'static, Result<sse::Event, sse::Error<reqwest::Error>>>;

/// What the server knows of a run that has no stream.
enum Trace {
    Ended(Box<Outcome>),
    Absent,
    /// It has a stream by now.
    Live,
}

impl Client {
    pub(super) async fn attach(self: &Arc<Self>, run: &Run) -> Result<Attachment, Fault> {
        // The second round is for a run that began between the first one's two looks.
        for _ in 0..2 {
            if let Some(events) = self.subscribe(run).await? {
                return Ok(Attachment::Live(events));
            }
            match Box::pin(self.trace(run)).await? {
                Trace::Ended(outcome) => return Ok(Attachment::Ended(outcome)),
                Trace::Absent => return Ok(Attachment::Absent),
                Trace::Live => {}
            }
        }
        Err(unavailable("LibreChat says that the run is live, but has no stream for it"))
    }

    /// `None` if the conversation has no stream, or that of another run.
    async fn subscribe(
        self: &Arc<Self>,
        run: &Run,
    ) -> Result<Option<BoxStream<'static, RunEvent>>, Fault> {
        let path = format!("agents/chat/stream/{}?resume=true", run.conversation_id);
        let response = self.send(|| self.http.get(&path)).await?;
        let content_type = response.headers().get(CONTENT_TYPE);
        if !content_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")) {
            let mut reply = LIBRECHAT.read(response).await?;
            return if reply.is_not_found() { Ok(None) } else { Err(reply.fault()) };
        }

        let mut watch = Box::new(Watch {
            client: self.clone(),
            frames: Some(sse::events(response.bytes_stream()).boxed()),
            translator: Translator::new(run.clone()),
            last: None,
        });
        // The first frame is the snapshot, which says whose stream this is.
        LIBRECHAT.in_time(watch.read_frame()).await?;
        if matches!(watch.last, Some(Last::Foreign)) {
            return Ok(None);
        }
        let events = stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)));
        Ok(Some(events.fuse().boxed()))
    }

    async fn trace(&self, run: &Run) -> Result<Trace, Fault> {
        let answer = self.stored_outcome(run).await?;
        match answer {
            // An answer that looks aborted may be the snapshot of a run that goes on.
            Some(outcome) if outcome.ending != Ending::Aborted => {
                return Ok(Trace::Ended(outcome.into()));
            }
            None if self.message(run, run.request_id).await?.is_none() => return Ok(Trace::Absent),
            _ => {}
        }
        Ok(self.outcome_if_over(run).await?.map(Box::new).map_or(Trace::Live, Trace::Ended))
    }

    async fn await_stored_outcome(&self, run: &Run) -> Result<Option<Outcome>, Fault> {
        for wait in SAVE_WAITS {
            if let Some(outcome) = self.stored_outcome(run).await? {
                return Ok(Some(outcome));
            }
            sleep(wait).await;
        }
        self.stored_outcome(run).await
    }

    async fn stored_outcome(&self, run: &Run) -> Result<Option<Outcome>, Fault> {
        let Some(answer) = self.message(run, run.response_id).await? else { return Ok(None) };
        self.judge_stored(answer).await.map(Some)
    }

    async fn message(&self, run: &Run, id: Uuid) -> Result<Option<Message>, Fault> {
        let path = format!("messages/{}/{id}", run.conversation_id);
        let mut reply = self.call(|| self.http.get(&path)).await?;
        if reply.is_not_found() {
            return Ok(None);
        }
        let messages: Vec<Message> = reply.success()?;
        Ok(messages.into_iter().find(|message| is_id(&message.message_id, id)))
    }

    /// The outcome that a stream's last frame amounts to. `None` leaves it to the next `attach`.
    async fn conclude(&self, run: &Run, last: Last) -> Option<Outcome> {
        match last {
            Last::Ended(outcome) => Some(outcome),
            // Going on from an answer that is not stored would give the model no history.
            Last::Aborted(outcome) => {
                let stored = self.await_stored_outcome(run).await;
                Some(Outcome { stored: matches!(stored, Ok(Some(_))), ..outcome })
            }
            // LibreChat can keep an ended run and give every subscriber this same frame, so
            // attaching again would never reach the stored messages.
            Last::Inconclusive => self.outcome_if_over(run).await.ok()?,
            Last::Foreign => None,
        }
    }

    /// The status is read first: only then is what is stored the last word.
    async fn outcome_if_over(&self, run: &Run) -> Result<Option<Outcome>, Fault> {
        if self.live_status(run).await?.is_some() {
            return Ok(None);
        }
        let outcome = self.await_stored_outcome(run).await?;
        Ok(Some(outcome.unwrap_or_else(|| Outcome::bare(Ending::Vanished))))
    }
}

/// One subscription to a live run.
struct Watch {
    client: Arc<Client>,
    /// `None` once the connection has closed.
    frames: Option<Frames>,
    translator: Translator,
    last: Option<Last>,
}

impl Watch {
    async fn next(&mut self) -> Option<RunEvent> {
        loop {
            if let Some(event) = self.translator.events.pop_front() {
                return Some(event);
            }
            if let Some(last) = self.last.take() {
                return Box::pin(self.finish(last)).await.map(RunEvent::Ended);
            }
            self.frames.as_ref()?;
            self.read_frame().await;
        }
    }

    async fn read_frame(&mut self) {
        let Some(frames) = &mut self.frames else { return };
        match frames.next().await {
            Some(Ok(frame)) => self.last = self.translator.read(frame),
            Some(Err(sse::Error::Transport(_))) => self.frames = None,
            // A last frame that could not be read would be just as unreadable the next time.
            Some(Err(_)) | None => self.last = Some(Last::Inconclusive),
        }
    }

    async fn finish(&mut self, last: Last) -> Option<Outcome> {
        if let Some(frames) = self.frames.take() {
            timeout(DRAIN_TIMEOUT, frames.count()).await.ok();
        }
        self.client.conclude(&self.translator.run, last).await
    }
}
