//! How often an owner may add a todo or call a person to one, across all replicas.

use std::num::NonZeroU32;

use sqlx::PgConnection;

use crate::Owner;

#[derive(Debug, Clone, Copy)]
pub struct TodoQuota<'a> {
    pub owner: &'a Owner,
    pub hourly: NonZeroU32,
}

/// False if the quota is used up. An owner's hour begins with their first use after the last one.
pub(super) async fn take(
    connection: &mut PgConnection,
    quota: Option<TodoQuota<'_>>,
) -> sqlx::Result<bool> {
    let Some(TodoQuota { owner, hourly }) = quota else { return Ok(true) };
    let used = sqlx::query_scalar!(
        r#"INSERT INTO "TodoQuota" AS quota ("owner") VALUES ($1)
        ON CONFLICT ("owner") DO UPDATE SET
            "used" = CASE WHEN quota."since" > now() - interval '1 hour' THEN quota."used" + 1 ELSE 1 END,
            "since" = CASE WHEN quota."since" > now() - interval '1 hour' THEN quota."since" ELSE now() END
        RETURNING "used""#,
        owner.as_str(),
    );
    Ok(used.fetch_one(connection).await? <= i64::from(hourly.get()))
}
