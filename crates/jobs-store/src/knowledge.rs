//! Ingested documents and memories. Whatever reads their text is confined to one [`Shelf`].

use serde::Serialize;
use sqlx::PgConnection;

use crate::store::{bigint, name_of};
use crate::{JobId, Owner, Result, Store, Timestamp, storable};

/// Fewer memories are not worth a model's time.
const FEWEST_MEMORIES_TO_COMPACT: i64 = 5;

/// One owner's documents, or one owner's memories.
#[derive(Debug, Clone, Copy)]
pub struct Shelf<'a> {
    pub owner: &'a Owner,
    pub kind: ShelfKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ShelfKind {
    Document,
    Memory,
}

#[derive(Debug)]
pub struct NewPassage<'a> {
    pub heading: &'a str,
    pub text: &'a str,
    /// What full-text search sees of it.
    pub words: String,
}

#[derive(Debug)]
pub struct StoredPassage {
    pub id: i64,
    pub source: String,
    pub heading: String,
    pub text: String,
    pub stored_at: Timestamp,
}

/// A passage's vector, in a form that only its writer reads.
#[derive(Debug)]
pub struct Embedding {
    pub passage: i64,
    pub vector: Vec<u8>,
}

impl Store {
    pub async fn job_owner(&self, job: &JobId) -> Result<Option<Owner>> {
        let query =
            sqlx::query_scalar!(r#"SELECT "owner" FROM "AgentJob" WHERE "id" = $1"#, job.as_str());
        Ok(self.bounded(query.fetch_optional(&self.pool)).await?.map(Owner::from))
    }

    /// Stores a source in place of any earlier version. False, with nothing changed, if the shelf
    /// would then hold more than `capacity` passages.
    pub async fn put_source(
        &self,
        shelf: Shelf<'_>,
        name: &str,
        passages: &[NewPassage<'_>],
        capacity: usize,
    ) -> Result<bool> {
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            let is_memory = shelf.kind == ShelfKind::Memory;
            put(&mut transaction, shelf, name, passages, is_memory).await?;
            let held = sqlx::query_scalar!(
                r#"SELECT count(*) AS "count!" FROM "KnowledgePassage" WHERE "owner" = $1 AND "kind" = $2"#,
                shelf.owner.as_str(),
                name_of(shelf.kind),
            );
            if held.fetch_one(&mut *transaction).await? > bigint(capacity) {
                return Ok(false);
            }
            transaction.commit().await.map(|()| true)
        })
        .await
    }

    /// Removes sources and stores their successor, in one step. If some of them are not on the
    /// shelf, nothing is changed and their names are given.
    pub async fn replace_sources(
        &self,
        shelf: Shelf<'_>,
        names: &[String],
        successor: Option<(&str, NewPassage<'_>)>,
    ) -> Result<Vec<String>> {
        let mut names: Vec<String> = names.iter().map(|name| storable(name).into()).collect();
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            let removal = sqlx::query_scalar!(
                r#"DELETE FROM "KnowledgeSource" WHERE "owner" = $1 AND "kind" = $2 AND "name" = ANY($3)
                RETURNING "name""#,
                shelf.owner.as_str(),
                name_of(shelf.kind),
                &names,
            );
            let removed = removal.fetch_all(&mut *transaction).await?;
            names.retain(|name| !removed.contains(name));
            if names.is_empty() {
                if let Some((name, passage)) = successor {
                    put(&mut transaction, shelf, name, &[passage], false).await?;
                }
                transaction.commit().await?;
            }
            Ok(names)
        })
        .await
    }

    /// The passages that hold most of these words, a rare word counting for more than a common one.
    pub async fn passages_matching(
        &self,
        shelf: Shelf<'_>,
        words: &str,
        limit: usize,
    ) -> Result<Vec<i64>> {
        let query = sqlx::query_scalar!(
            r#"WITH hit AS (
                SELECT passage."id", ts_rank(passage."words", lexeme::tsquery, 1) AS density,
                    count(*) OVER (PARTITION BY lexeme) AS frequency
                FROM unnest(tsvector_to_array(to_tsvector('english', $3))) AS lexeme
                JOIN "KnowledgePassage" passage ON passage."words" @@ lexeme::tsquery
                WHERE passage."owner" = $1 AND passage."kind" = $2
            )
            SELECT "id" AS "id!" FROM hit GROUP BY "id"
            ORDER BY sum(ln(1 + (SELECT count(*) FROM hit)::float8 / frequency)) DESC, sum(density) DESC, "id"
            LIMIT $4"#,
            shelf.owner.as_str(),
            name_of(shelf.kind),
            words,
            bigint(limit),
        );
        let mut transaction = self.begin_search().await?;
        self.bounded(query.fetch_all(&mut *transaction)).await
    }

    pub async fn passages(&self, shelf: Shelf<'_>, ids: &[i64]) -> Result<Vec<StoredPassage>> {
        let query = sqlx::query_as!(
            StoredPassage,
            r#"SELECT passage."id", source."name" AS source, "heading", "text", "storedAt" AS stored_at
            FROM "KnowledgePassage" passage JOIN "KnowledgeSource" source ON source."id" = "sourceId"
            WHERE passage."id" = ANY($3) AND passage."owner" = $1 AND passage."kind" = $2
            ORDER BY passage."id" DESC"#,
            shelf.owner.as_str(),
            name_of(shelf.kind),
            ids,
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// The newest passages first. With `lacking`, only those that have no vector of that model.
    pub async fn newest_passages(
        &self,
        shelf: Shelf<'_>,
        lacking: Option<&str>,
        offset: usize,
        limit: usize,
    ) -> Result<Vec<StoredPassage>> {
        let query = sqlx::query_scalar!(
            r#"SELECT "id" FROM "KnowledgePassage"
            WHERE "owner" = $1 AND "kind" = $2 AND ($3::text IS NULL OR "vectorModel" IS DISTINCT FROM $3)
            ORDER BY "id" DESC OFFSET $4 LIMIT $5"#,
            shelf.owner.as_str(),
            name_of(shelf.kind),
            lacking,
            bigint(offset),
            bigint(limit),
        );
        self.passages(shelf, &self.bounded(query.fetch_all(&self.pool)).await?).await
    }

    pub async fn set_embeddings(&self, model: &str, embeddings: Vec<Embedding>) -> Result<()> {
        let (ids, vectors): (Vec<_>, Vec<_>) =
            embeddings.into_iter().map(|it| (it.passage, it.vector)).unzip();
        // A locked passage is being deleted, or given the same vector by another call.
        let query = sqlx::query!(
            r#"UPDATE "KnowledgePassage" SET "vector" = ($3::bytea[])[array_position($2, "id")], "vectorModel" = $1
            WHERE "id" IN (SELECT "id" FROM "KnowledgePassage" WHERE "id" = ANY($2) FOR UPDATE SKIP LOCKED)"#,
            model,
            &ids,
            &vectors,
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// One page of a model's vectors, in the order of their passages' ids.
    pub async fn embeddings(
        &self,
        shelf: Shelf<'_>,
        model: &str,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Embedding>> {
        let query = sqlx::query_as!(
            Embedding,
            r#"SELECT "id" AS passage, "vector" AS "vector!" FROM "KnowledgePassage"
            WHERE "owner" = $1 AND "kind" = $2 AND "vectorModel" = $3 AND "id" > $4 ORDER BY "id" LIMIT $5"#,
            shelf.owner.as_str(),
            name_of(shelf.kind),
            model,
            after,
            bigint(limit),
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// The owners with enough memories to compact, some of them new. Each comes with the number
    /// of the newest, for [`compaction_started`](Self::compaction_started).
    pub async fn owners_to_compact(&self, limit: usize) -> Result<Vec<(Owner, i64)>> {
        let query = sqlx::query!(
            r#"SELECT "owner", max("id") AS "newest!" FROM "KnowledgeSource" waiting
            WHERE "awaitsCompaction" GROUP BY "owner"
            HAVING (SELECT count(*) FROM "KnowledgeSource" WHERE "owner" = waiting."owner" AND "kind" = 'memory') >= $1
            ORDER BY min("id") LIMIT $2"#,
            FEWEST_MEMORIES_TO_COMPACT,
            bigint(limit),
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?;
        Ok(rows.into_iter().map(|row| (row.owner.into(), row.newest)).collect())
    }

    pub async fn compaction_started(&self, owner: &Owner, newest: i64) -> Result<()> {
        let query = sqlx::query!(
            r#"UPDATE "KnowledgeSource" SET "awaitsCompaction" = false
            WHERE "owner" = $1 AND "awaitsCompaction" AND "id" <= $2"#,
            owner.as_str(),
            newest,
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }
}

async fn put(
    connection: &mut PgConnection,
    shelf: Shelf<'_>,
    name: &str,
    passages: &[NewPassage<'_>],
    awaits_compaction: bool,
) -> sqlx::Result<()> {
    let (owner, kind) = (shelf.owner.as_str(), name_of(shelf.kind));
    // The row's lock makes two versions of one source take turns.
    let source = sqlx::query_scalar!(
        r#"INSERT INTO "KnowledgeSource" ("owner", "kind", "name", "awaitsCompaction") VALUES ($1, $2, $3, $4)
        ON CONFLICT ("owner", "kind", "name") DO UPDATE SET "storedAt" = DEFAULT RETURNING "id""#,
        owner,
        kind,
        &*storable(name),
        awaits_compaction,
    );
    let source = source.fetch_one(&mut *connection).await?;
    let column = |field: for<'a> fn(&'a NewPassage) -> &'a str| -> Vec<String> {
        passages.iter().map(|passage| storable(field(passage)).into()).collect()
    };
    let query = sqlx::query!(
        r#"WITH earlier AS (DELETE FROM "KnowledgePassage" WHERE "sourceId" = $1)
        INSERT INTO "KnowledgePassage" ("sourceId", "owner", "kind", "heading", "text", "words")
        SELECT $1, $2, $3, heading, text, to_tsvector('english', words)
        FROM unnest($4::text[], $5::text[], $6::text[]) AS passage (heading, text, words)"#,
        source,
        owner,
        kind,
        &column(|passage| passage.heading),
        &column(|passage| passage.text),
        &column(|passage| &passage.words),
    );
    query.execute(connection).await.map(drop)
}
