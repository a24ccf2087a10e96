//! Calls that come together share one statement and one commit.
//!
//! Most of what a short job costs Postgres is setting its statements up, not the rows that they
//! touch. A call that comes alone goes at once. While calls keep coming, their queue keeps its
//! connection: the pool would ping it after each, and hand out the one that has been idle longest.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::{PgConnection, Postgres};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use crate::store::TRUSTED_IDLE;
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

pub(crate) struct Queue<R: Row> {
    /// `None` while no task is working it off.
    waiting: Mutex<Option<Waiting<R>>>,
    arrived: Notify,
}

impl<R: Row> Default for Queue<R> {
    fn default() -> Self {
        Self { waiting: Mutex::new(None), arrived: Notify::new() }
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
        self.waiting.lock().get_or_insert_with(start_work).push((row, reply));
        self.arrived.notify_one();
        answer.await.unwrap_or_else(|_| Err(Error::Unavailable("the process is stopping".into())))
    }

    /// Ends by itself once the queue has been empty for a moment.
    async fn work_off(self: Arc<Self>, store: Store) {
        let mut held = None;
        while let Some(batch) = self.next_batch(&store).await {
            let (rows, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            match run(&store, &mut held, &rows).await {
                Ok(answers) => replies
                    .into_iter()
                    .zip(answers)
                    .for_each(|(reply, answer)| drop(reply.send(Ok(answer)))),
                // One bad row must not fail the others.
                Err(Error::Refused(_)) if rows.len() > 1 => {
                    for (row, reply) in rows.chunks(1).zip(replies) {
                        let answers = run(&store, &mut held, row).await;
                        drop(reply.send(answers.map(|mut answers| answers.pop().flatten())));
                    }
                }
                Err(error) => self.fail_all(replies, &error),
            }
            if rows.len() > 1 {
                sleep(LINGER).await;
            }
        }
    }

    async fn next_batch(&self, store: &Store) -> Option<Waiting<R>> {
        let arrival = async {
            while self.waiting.lock().as_ref().is_some_and(Vec::is_empty) {
                self.arrived.notified().await;
            }
        };
        let _ = timeout(TRUSTED_IDLE, store.pool.close_event().do_until(arrival)).await;

        let mut queue = self.waiting.lock();
        queue.take_if(|waiting| waiting.is_empty());
        queue.as_mut().map(|waiting| waiting.drain(..waiting.len().min(MAX_ROWS)).collect())
    }

    /// In an outage those who are queued are told too, and do not each wait out a deadline in turn.
    fn fail_all(&self, mut replies: Vec<Reply<R>>, error: &Error) {
        if let (Error::Unavailable(_), Some(waiting)) = (error, self.waiting.lock().as_mut()) {
            replies.extend(waiting.drain(..).map(|(_, reply)| reply));
        }
        replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone()))));
    }
}

/// Leaves its connection in `held`, unless it fails.
async fn run<R: Row>(
    store: &Store,
    held: &mut Option<PoolConnection<Postgres>>,
    rows: &[R],
) -> Result<Vec<Option<R::Answer>>> {
    let call = async {
        let mut connection = match held.take() {
            Some(connection) => connection,
            None => Box::pin(store.pool.acquire()).await?,
        };
        let answers = R::run(&mut connection, rows).await?;
        *held = Some(connection);
        Ok(answers)
    };
    store.bounded(call).await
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
