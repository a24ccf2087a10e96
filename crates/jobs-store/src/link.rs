//! The secret that signs links to jobs.

use crate::{Result, Store};

impl Store {
    pub async fn link_secret(&self) -> Result<Vec<u8>> {
        let query = sqlx::query_scalar!(r#"SELECT "secret" FROM "LinkSecret" WHERE "isOnlyRow""#);
        self.bounded(query.fetch_one(&self.pool)).await
    }
}
