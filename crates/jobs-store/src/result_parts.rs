//! Long answers. The job's row has the head of one, and the rest is stored in parts, so that any
//! page costs the same to read.

use sqlx::PgConnection;

use crate::store::int;
use crate::{Job, JobId, Result, ResultPage, Store, storable};

/// Stored parts rely on it.
const PART_CHARS: u32 = 1 << 16;

/// The head of an answer, and the rest.
pub(crate) fn split(answer: &str) -> (&str, &str) {
    if answer.len() <= PART_CHARS as usize {
        return (answer, "");
    }
    let end = answer.char_indices().nth(PART_CHARS as usize);
    answer.split_at(end.map_or(answer.len(), |(end, _)| end))
}

/// For a job that has just been given the head of its answer.
pub(crate) async fn save_rest(
    connection: &mut PgConnection,
    job: &JobId,
    mut rest: &str,
) -> sqlx::Result<()> {
    let (chars, mut parts) = (rest.chars().count(), Vec::new());
    while !rest.is_empty() {
        let part;
        (part, rest) = split(rest);
        parts.push(storable(part).into_owned());
    }
    sqlx::query!(
        r#"WITH job AS (UPDATE "AgentJob" SET "resultChars" = "resultChars" + $2 WHERE "id" = $1)
        INSERT INTO "JobResultPart" ("jobId", "offset", "text")
        SELECT $1, $3::int * number, text FROM unnest($4::text[]) WITH ORDINALITY AS part(text, number)"#,
        job.as_str(),
        int(chars),
        int(PART_CHARS),
        &parts,
    )
    .execute(connection)
    .await
    .map(drop)
}

impl Store {
    /// Adds as much of `page` as lies beyond the head. Most answers end before that.
    pub(crate) async fn complete_page(&self, job: &mut Job, page: ResultPage) -> Result<()> {
        let end = page.offset.saturating_add(page.length).min(job.result_chars);
        if end <= PART_CHARS.max(page.offset) {
            return Ok(());
        }
        let query = sqlx::query_scalar!(
            r#"SELECT substr("text", greatest($2 - "offset", 0) + 1, $3 - greatest($2, "offset")) AS "text!"
            FROM "JobResultPart" WHERE "jobId" = $1 AND "offset" > $2::int - $4::int AND "offset" < $3::int
            ORDER BY "offset""#,
            job.id.as_str(),
            int(page.offset),
            int(end),
            int(PART_CHARS),
        );
        let parts = self.bounded(query.fetch_all(&self.pool)).await?;
        job.result.get_or_insert_default().extend(parts);
        Ok(())
    }
}
