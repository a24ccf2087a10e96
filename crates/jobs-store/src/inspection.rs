//! Whether a database suits Forge, found out without changing it.
//!
//! These statements go unprepared over connections of their own, so that they also work through a
//! pooler, and leave no session settings in it.

use std::time::Duration;

use sqlx::{Row, raw_sql};
use tokio::time::timeout;

use crate::store::{migrator, within};
use crate::{Result, Store};

const DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub struct Inspection {
    pub major_version: i32,
    /// Whether the role may create tables, as migrations do.
    pub may_create: bool,
    /// How many of this release's migrations the database lacks.
    pub pending: usize,
    /// How many it has that this release does not know.
    pub unknown: usize,
    /// The versions of those that it has with other contents, which stop a start.
    pub altered: Vec<i64>,
}

impl Store {
    pub async fn inspect(&self) -> Result<Inspection> {
        const SERVER: &str = "SELECT current_setting('server_version_num')::int / 10000, \
            coalesce(has_schema_privilege(current_schema(), 'CREATE'), false), \
            to_regclass('_sqlx_migrations') IS NOT NULL";
        const APPLIED: &str = "SELECT version, checksum FROM _sqlx_migrations";

        let mut connection = self.dedicated_connection().await?;
        let server = within(DEADLINE, raw_sql(SERVER).fetch_one(&mut connection)).await?;
        let mut applied = Vec::<(i64, Vec<u8>)>::new();
        if server.try_get::<bool, _>(2)? {
            for row in within(DEADLINE, raw_sql(APPLIED).fetch_all(&mut connection)).await? {
                applied.push((row.try_get(0)?, row.try_get(1)?));
            }
        }
        let (mut pending, mut unknown, mut altered) = (0, applied.len(), Vec::new());
        for migration in migrator().iter() {
            match applied.iter().find(|(version, _)| *version == migration.version) {
                Some((version, checksum)) => {
                    unknown -= 1;
                    altered.extend((**checksum != *migration.checksum).then_some(*version));
                }
                None => pending += 1,
            }
        }
        let (major_version, may_create) = (server.try_get(0)?, server.try_get(1)?);
        Ok(Inspection { major_version, may_create, pending, unknown, altered })
    }

    /// Whether a hint from one connection reaches another. Through a pooler in transaction mode,
    /// `LISTEN` succeeds and nothing arrives. Replicas ignore the empty hint that this sends.
    pub async fn hints_arrive(&self) -> Result<bool> {
        let mut listener = self.listen_for_hints().await?;
        let mut sender = self.dedicated_connection().await?;
        within(DEADLINE, raw_sql("NOTIFY forge").execute(&mut sender)).await?;
        Ok(matches!(timeout(DEADLINE, listener.next()).await, Ok(Some(_))))
    }
}
