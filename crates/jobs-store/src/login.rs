//! The login to a runtime, which all replicas share and one at a time renews.

use sqlx::{Postgres, Transaction};

use crate::{Result, Store};

/// Dropping it lets go and changes nothing.
pub struct LockedLogin {
    store: Store,
    transaction: Transaction<'static, Postgres>,
    runtime: &'static str,
    pub saved: Option<String>,
}

impl Store {
    pub async fn lock_login(&self, runtime: &'static str) -> Result<LockedLogin> {
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            // The holder calls the runtime before it saves, which takes longer than any query.
            sqlx::query!("SET LOCAL idle_in_transaction_session_timeout = '30s'")
                .execute(&mut *transaction)
                .await?;
            let saved = sqlx::query_scalar!(
                r#"INSERT INTO "RuntimeLogin" ("runtime") VALUES ($1)
                ON CONFLICT ("runtime") DO UPDATE SET "runtime" = $1 RETURNING "login""#,
                runtime,
            )
            .fetch_one(&mut *transaction)
            .await?;
            Ok(LockedLogin { store: self.clone(), transaction, runtime, saved })
        })
        .await
    }
}

impl LockedLogin {
    pub async fn save(self, login: &str) -> Result<()> {
        let Self { store, mut transaction, runtime, .. } = self;
        let query = sqlx::query!(
            r#"UPDATE "RuntimeLogin" SET "login" = $2 WHERE "runtime" = $1"#,
            runtime,
            login
        );
        store
            .bounded(async {
                query.execute(&mut *transaction).await?;
                transaction.commit().await
            })
            .await
    }
}
