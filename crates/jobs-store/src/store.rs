//! The connection pool, and what every query shares: a deadline and storable values.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool};

use crate::batch::Queue;
use crate::close::Close;
use crate::insert::Insert;
use crate::job::Read;
use crate::{Error, Result};

pub(crate) const POOL_SIZE: u32 = 10;
const ACQUIRE_DEADLINE: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(15);
/// A connection idle for longer may have died with a restart of Postgres, so it is tested first.
pub(crate) const TRUSTED_IDLE: Duration = Duration::from_millis(500);

/// A frozen process must not keep its locks. Each statement is planned once, perhaps while the
/// tables are still small, so the planner is held to plain index scans: those stay quick as the
/// tables grow, and they clear the dead entries that ended jobs leave in the indexes.
const SESSION_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '5s'; \
    SET statement_timeout = '12s'; SET jit = off; SET plan_cache_mode = force_generic_plan; \
    SET enable_bitmapscan = off; SET enable_seqscan = off";

#[derive(Clone)]
pub struct Store {
    pub(crate) pool: PgPool,
    last_timeout: Arc<Mutex<Option<Instant>>>,
    pub(crate) inserts: Arc<Queue<Insert>>,
    pub(crate) closes: Arc<Queue<Close>>,
    pub(crate) reads: Arc<Queue<Read>>,
}

impl Store {
    /// Connects to nothing yet.
    pub fn new(url: &str) -> Result<Self> {
        let options = url.parse::<PgConnectOptions>()?.disable_statement_logging();
        let last_timeout = Arc::new(Mutex::new(None::<Instant>));
        let timed_out = Arc::clone(&last_timeout);
        let pool = PgPoolOptions::new()
            .max_connections(POOL_SIZE)
            .acquire_timeout(ACQUIRE_DEADLINE)
            .test_before_acquire(false)
            .after_connect(|connection, _| {
                Box::pin(async {
                    sqlx::raw_sql(SESSION_SETTINGS).execute(connection).await.map(drop)
                })
            })
            .before_acquire(|connection, state| {
                Box::pin(async move {
                    if state.idle_for > TRUSTED_IDLE {
                        connection.ping().await?;
                    }
                    Ok(true)
                })
            })
            // sqlx pings a returned connection with no deadline, which on a dead link would hold
            // its place in the pool for as long as TCP keeps trying.
            .after_release(move |_, _| {
                let suspect = timed_out.lock().is_some_and(|at| at.elapsed() < TRUSTED_IDLE);
                Box::pin(
                    async move { if suspect { Err(sqlx::Error::PoolTimedOut) } else { Ok(true) } },
                )
            })
            .connect_lazy_with(options);
        Ok(Self {
            pool,
            last_timeout,
            inserts: Arc::default(),
            closes: Arc::default(),
            reads: Arc::default(),
        })
    }

    /// Safe to run from several replicas at once, and from a release older than the schema.
    pub async fn migrate(&self) -> Result<()> {
        let mut migrator = migrator();
        migrator.set_ignore_missing(true);
        let mut connection = self.dedicated_connection().await?;
        match migrator.run_direct(None, &mut connection, false).await {
            Ok(()) => Ok(connection.close().await?),
            Err(sqlx::migrate::MigrateError::Execute(error)) => Err(error.into()),
            Err(error) => Err(Error::Refused(error.to_string())),
        }
    }

    pub async fn close(&self) {
        // A dead link cannot be closed politely, and the process is leaving anyway.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.pool.close()).await;
    }

    pub(crate) async fn dedicated_connection(&self) -> Result<PgConnection> {
        within(Duration::from_secs(3), Box::pin(self.pool.connect_options().connect())).await
    }

    /// A transaction for a query with optional filters, whose best index depends on its values.
    pub(crate) async fn begin_search(&self) -> Result<sqlx::PgTransaction<'static>> {
        let begin = "BEGIN READ ONLY; SET LOCAL plan_cache_mode = force_custom_plan; \
            SET LOCAL enable_bitmapscan = on; SET LOCAL enable_seqscan = on";
        self.bounded(self.pool.begin_with(begin)).await
    }

    /// Every use of the pool goes through here, since a dead link gives no error by itself.
    /// The call is boxed: sqlx's futures are large, and each caller's would hold a copy.
    pub(crate) fn bounded<T>(
        &self,
        call: impl Future<Output = sqlx::Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let mut call = Box::pin(call);
        async move {
            match tokio::time::timeout(CALL_DEADLINE, &mut call).await {
                Ok(result) => Ok(result?),
                Err(_) => {
                    *self.last_timeout.lock() = Some(Instant::now());
                    Err(no_answer(CALL_DEADLINE))
                }
            }
        }
    }
}

pub(crate) fn migrator() -> sqlx::migrate::Migrator {
    sqlx::migrate!("../../migrations")
}

/// A deadline for a call on a connection of its own.
pub(crate) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    Ok(tokio::time::timeout(deadline, call).await.map_err(|_| no_answer(deadline))??)
}

fn no_answer(deadline: Duration) -> Error {
    Error::Unavailable(format!("no answer within {} s", deadline.as_secs()))
}

/// Postgres cannot hold a NUL in text.
pub fn storable(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{FFFD}").into() } else { text.into() }
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only string keys")
}

/// The name that a field-less enum has in JSON, which is also its name in SQL.
pub fn name_of(variant: impl Serialize) -> String {
    to_json(&variant).trim_matches('"').to_owned()
}

pub(crate) fn named<T: DeserializeOwned>(name: &str) -> Result<T> {
    T::deserialize(name.into_deserializer())
        .map_err(|error: serde::de::value::Error| Error::Refused(error.to_string()))
}

pub(crate) fn int(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

pub(crate) fn bigint(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
