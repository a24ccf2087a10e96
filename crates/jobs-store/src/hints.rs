//! `NOTIFY` and `LISTEN`. A hint may be lost, so nothing depends on one for more than speed.
//!
//! Hints are sent apart from the transactions that they announce: a transaction that notifies
//! holds a database-wide lock while it commits, which would put all commits in single file.

use sqlx::postgres::{PgListener, PgPoolOptions};

use crate::{Result, Store};

const CHANNEL: &str = "forge";

pub struct HintListener(PgListener);

impl Store {
    /// Each payload must be shorter than 8,000 bytes.
    pub async fn send_hints(&self, payloads: &[String]) -> Result<()> {
        let query = sqlx::query!(
            "SELECT count(pg_notify($1, payload)::text) FROM unnest($2::text[]) payload",
            CHANNEL,
            payloads
        );
        self.bounded(query.fetch_one(&self.pool)).await.map(drop)
    }

    pub async fn listen_for_hints(&self) -> Result<HintListener> {
        let options = (*self.pool.connect_options()).clone();
        let pool = PgPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
        let pool = pool.connect_lazy_with(options);
        self.bounded(async {
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            listener.listen(CHANNEL).await.map(|()| HintListener(listener))
        })
        .await
    }
}

impl HintListener {
    /// `None` once the connection is lost.
    pub async fn next(&mut self) -> Option<String> {
        Some(self.0.try_recv().await.ok()??.payload().to_owned())
    }
}
