//! Reads server-sent events.
//!
//! `eventsource-stream` panics on a byte-order mark, falls silent after bad UTF-8, rescans an
//! unfinished line on every chunk and has no size limit. So it is fed only whole, clean lines.

use std::future::ready;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use eventsource_stream::{EventStreamError, Eventsource};
use futures::{Stream, StreamExt};

/// The largest event that is read. A run's last event holds its whole answer.
pub const MAX_EVENT_BYTES: usize = 64 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// The `event:` field, or `message` if there is none.
    pub name: String,
    pub data: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error<E> {
    #[error(transparent)]
    Transport(E),
    #[error("the stream holds an event of more than {} MiB", MAX_EVENT_BYTES >> 20)]
    TooLarge,
    #[error("the stream is not made of server-sent events")]
    Malformed,
}

/// The events of a response body. Comments are not events, an unfinished last event is dropped,
/// and an error ends the stream.
pub fn events<S, E>(body: S) -> impl Stream<Item = Result<Event, Error<E>>> + Unpin
where
    S: Stream<Item = Result<Bytes, E>>,
{
    let lines = Lines {
        body: Box::pin(body),
        chunk: Bytes::new(),
        unfinished: Vec::new(),
        event_bytes: 0,
        at_start: true,
        after_cr: false,
    };
    lines.eventsource().scan(false, |failed, event| {
        let event = event.map(|event| Event { name: event.event, data: event.data });
        let event = event.map_err(|error| match error {
            EventStreamError::Transport(error) => error,
            EventStreamError::Utf8(_) | EventStreamError::Parser(_) => Error::Malformed,
        });
        ready((!mem::replace(failed, event.is_err())).then_some(event))
    })
}

/// A body as lines of valid UTF-8, each ending in a line feed. Between events it holds no buffer.
struct Lines<S> {
    body: Pin<Box<S>>,
    chunk: Bytes,
    unfinished: Vec<u8>,
    /// The size of the current event's finished lines.
    event_bytes: usize,
    at_start: bool,
    /// A line feed that comes next belongs to the previous line's end.
    after_cr: bool,
}

impl<S> Lines<S> {
    /// Takes the next line out of the current chunk, or uses the chunk up.
    fn take_line<E>(&mut self) -> Result<Option<Bytes>, Error<E>> {
        if !self.chunk.is_empty() && mem::take(&mut self.after_cr) && self.chunk[0] == b'\n' {
            self.chunk.advance(1);
        }
        let end = memchr::memchr2(b'\n', b'\r', &self.chunk);
        let length = self.unfinished.len() + end.unwrap_or(self.chunk.len());
        if self.event_bytes + length > MAX_EVENT_BYTES {
            return Err(Error::TooLarge);
        }
        let Some(end) = end else {
            self.unfinished.extend_from_slice(&mem::take(&mut self.chunk));
            return Ok(None);
        };

        self.after_cr = self.chunk[end] == b'\r';
        let mut line = self.chunk.split_to(end + 1);
        if self.after_cr || !self.unfinished.is_empty() {
            self.unfinished.extend_from_slice(&line[..end]);
            self.unfinished.push(b'\n');
            line = mem::take(&mut self.unfinished).into();
        }
        if mem::take(&mut self.at_start) {
            while line.starts_with(BYTE_ORDER_MARK) {
                line.advance(BYTE_ORDER_MARK.len());
            }
        }
        match line[0] {
            b'\n' => self.event_bytes = 0,
            b':' => {}
            _ => self.event_bytes += length,
        }
        if str::from_utf8(&line).is_err() {
            line = String::from_utf8_lossy(&line).into_owned().into();
        }
        Ok(Some(line))
    }
}

impl<S: Stream<Item = Result<Bytes, E>>, E> Stream for Lines<S> {
    type Item = Result<Bytes, Error<E>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(line) = self.take_line().transpose() {
                return Poll::Ready(Some(line));
            }
            match ready!(self.body.as_mut().poll_next(context)) {
                Some(Ok(chunk)) => self.chunk = chunk,
                Some(Err(error)) => return Poll::Ready(Some(Err(Error::Transport(error)))),
                None => return Poll::Ready(None),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    async fn read(chunks: impl Iterator<Item = Bytes>) -> Vec<Result<String, Error<()>>> {
        events(stream::iter(chunks.map(Ok))).map(|event| Ok(event?.data)).collect().await
    }

    /// Checks the body in chunks of every size.
    async fn check(body: &'static [u8], expected: &[&str]) {
        let expected: Vec<_> = expected.iter().map(|data| Ok((*data).to_owned())).collect();
        for size in 1..=body.len() {
            assert_eq!(read(body.chunks(size).map(Bytes::from_static)).await, expected, "{size}");
        }
    }

    #[tokio::test]
    async fn byte_order_marks_are_dropped() {
        check("\u{feff}\u{feff}data: a\n\n".as_bytes(), &["a"]).await;
    }

    #[tokio::test]
    async fn every_line_ending_works_and_characters_may_be_split() {
        check("data: 🦀\r\ndata: b\r\n\r\ndata: c\r\rdata: d\n\n".as_bytes(), &["🦀\nb", "c", "d"])
            .await;
    }

    #[tokio::test]
    async fn events_go_on_after_bad_utf8() {
        check(b"data: a\xff\n\ndata: \0\n\n", &["a\u{fffd}", "\0"]).await;
    }

    #[tokio::test]
    async fn comments_and_an_unfinished_event_are_not_events() {
        check(b": ping\n\n:\ndata: a\n\ndata: cut\n", &["a"]).await;
    }

    #[tokio::test]
    async fn an_endless_line_is_refused_and_ends_the_stream() {
        let chunk = Bytes::from(vec![b'x'; 1 << 20]);
        assert_eq!(read(std::iter::repeat(chunk)).await, [Err(Error::TooLarge)]);
    }
}
