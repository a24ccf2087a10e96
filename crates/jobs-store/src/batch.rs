//! Calls that come together share one statement and one commit.
//!
//! Most of what a short job costs Postgres is setting its statements up, not the rows that they
//! touch. A call that comes alone goes at once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::PgConnection;
use tokio::sync::oneshot;

use crate::{Error, Result, Store};

pub(crate) const MAX_ROWS: usize = 32;
/// Once calls are seen to come together, how long the next ones get to do so.
const LINGER: Duration = Duration::from_millis(1);

/// One row of a statement that takes many.
pub(crate) trait Row: Sized + Send + Sync + 'static {
    type Answer: Send;

    /// For each row in turn its answer, or `None` if it had no effect.
    fn run(
        connection: &mut PgConnection,
        rows: &[Self],
    ) -> impl Future<Output = sqlx::Result<Vec<Option<Self::Answer>>>> + Send;

    fn run_alone(
        &self,
        connection: &mut PgConnection,
    ) -> impl Future<Output = sqlx::Result<Option<Self::Answer>>> + Send {
        async { Ok(Self::run(connection, std::slice::from_ref(self)).await?.pop().flatten()) }
    }
}

type Reply<R> = oneshot::Sender<Result<Option<<R as Row>::Answer>>>;
type Waiting<R> = Vec<(R, Reply<R>)>;

/// `None` while no task is working it off.
pub(crate) struct Queue<R: Row>(Mutex<Option<Waiting<R>>>);

impl<R: Row> Default for Queue<R> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<R: Row> Queue<R> {
    pub(crate) async fn submit(
        self: &Arc<Self>,
        store: &Store,
        row: R,
    ) -> Result<Option<R::Answer>> {
        let (reply, answer) = oneshot::channel();
        let start_work = || {
            tokio::spawn(Arc::clone(self).work_off(store.clone()));
            Vec::new()
        };
        self.0.lock().get_or_insert_with(start_work).push((row, reply));
        answer.await.unwrap_or_else(|_| Err(Error::Unavailable("the process is stopping".into())))
    }

    /// Ends by itself when the queue is empty.
    async fn work_off(self: Arc<Self>, store: Store) {
        while let Some(batch) = self.take() {
            let (rows, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            match run(&store, &rows).await {
                Ok(answers) => replies
                    .into_iter()
                    .zip(answers)
                    .for_each(|(reply, answer)| drop(reply.send(Ok(answer)))),
                // One bad row must not fail the others.
                Err(Error::Refused(_)) if rows.len() > 1 => {
                    for (row, reply) in rows.chunks(1).zip(replies) {
                        drop(reply.send(
                            run(&store, row).await.map(|mut answers| answers.pop().flatten()),
                        ));
                    }
                }
                Err(error) => self.fail_all(replies, &error),
            }
            if rows.len() > 1 {
                tokio::time::sleep(LINGER).await;
            }
        }
    }

    fn take(&self) -> Option<Waiting<R>> {
        let mut queue = self.0.lock();
        queue.take_if(|waiting| waiting.is_empty());
        queue.as_mut().map(|waiting| waiting.drain(..waiting.len().min(MAX_ROWS)).collect())
    }

    /// In an outage those who are queued are told too, and do not each wait out a deadline in turn.
    fn fail_all(&self, mut replies: Vec<Reply<R>>, error: &Error) {
        if let (Error::Unavailable(_), Some(waiting)) = (error, self.0.lock().as_mut()) {
            replies.extend(waiting.drain(..).map(|(_, reply)| reply));
        }
        replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone()))));
    }
}

async fn run<R: Row>(store: &Store, rows: &[R]) -> Result<Vec<Option<R::Answer>>> {
    store.bounded(async { R::run(&mut *store.pool.acquire().await?, rows).await }).await
}

/// A JSON array of these JSON objects, for `jsonb_to_recordset`.
pub(crate) fn json_array<'a>(objects: impl Iterator<Item = &'a str>) -> String {
    format!("[{}]", objects.collect::<Vec<_>>().join(","))
}

/// Puts answers that came in any order into the order of their keys.
pub(crate) fn in_order<K: PartialEq, A>(keys: &[K], mut answers: Vec<(K, A)>) -> Vec<Option<A>> {
    let take = |key| {
        let at = answers.iter().position(|(answered, _)| answered == key)?;
        Some(answers.swap_remove(at).1)
    };
    keys.iter().map(take).collect()
}
