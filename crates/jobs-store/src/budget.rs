//! Budgets of tokens: a job's with all below it, a tree's, and an owner's for the day.

use crate::store::bigint;
use crate::{JobId, Limits, Owner, Result, Store};

#[derive(Debug, Clone)]
pub struct Overspend {
    /// The job whose budget it is. Everything from there down must stop.
    pub top: JobId,
    /// `top` or, if that has ended, a running job below it.
    pub blamed: JobId,
    pub budget: Budget,
    pub limit: u64,
    pub tokens: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Budget {
    Job,
    Tree,
    Day,
}

impl Store {
    /// Since midnight UTC.
    pub async fn tokens_today(&self, owner: &Owner) -> Result<u64> {
        let query = sqlx::query_scalar!(
            r#"SELECT "tokens" FROM "UsageToday" WHERE "owner" = $1"#,
            owner.as_str()
        );
        let tokens = self.bounded(query.fetch_optional(&self.pool)).await?;
        Ok(tokens.flatten().map_or(0, |tokens| tokens.max(0).unsigned_abs()))
    }

    /// Counts tokens that were spent outside any job.
    pub async fn add_tokens_today(&self, owner: &Owner, tokens: u64) -> Result<()> {
        let query = sqlx::query!(
            r#"INSERT INTO "DailyUsage" ("owner", "tokens") VALUES ($1, $2)
            ON CONFLICT ("day", "owner", "shard") DO UPDATE SET "tokens" = "DailyUsage"."tokens" + excluded."tokens""#,
            owner.as_str(),
            bigint(tokens),
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// The highest spent budget over each of these jobs that is running and not yet told to stop.
    /// Each budget is added up once, however many of the jobs it covers.
    pub async fn overspends(&self, jobs: &[JobId], limits: &Limits) -> Result<Vec<Overspend>> {
        let query = sqlx::query!(
            r#"WITH job AS MATERIALIZED (
                SELECT "id", "ancestors" || "id" AS line FROM "AgentJob"
                WHERE "id" = ANY($1) AND "completedAt" IS NULL AND "stop" IS NULL
            ), spent AS MATERIALIZED (
                SELECT top."id" AS top, top."completedAt" IS NULL AS is_running,
                    cardinality(top."ancestors") AS depth, budget.*
                FROM "AgentJob" top, LATERAL (
                    SELECT top."tokens" + CASE WHEN top."childCount" = 0 THEN 0 ELSE (
                        SELECT coalesce(sum("tokens"), 0)::bigint FROM "AgentJob"
                        WHERE "parentJobId" IS NOT NULL AND "rootJobId" = top."rootJobId"
                            AND top."id" = ANY("ancestors")
                    ) END AS tokens OFFSET 0
                ) below, LATERAL (VALUES
                    ('job', top."maxTokens", below.tokens),
                    ('tree', CASE WHEN top."parentJobId" IS NULL THEN $2::bigint END, below.tokens),
                    ('day', CASE WHEN top."parentJobId" IS NULL THEN $3::bigint END,
                        (SELECT "tokens" FROM "UsageToday" WHERE "owner" = top."owner"))
                ) AS budget(budget, "limit", tokens)
                WHERE top."id" = ANY(ARRAY(SELECT DISTINCT unnest(line) FROM job))
                    AND (top."parentJobId" IS NULL OR top."maxTokens" IS NOT NULL)
                    AND budget.tokens >= budget."limit"
            )
            SELECT DISTINCT ON (top) top AS "top!", CASE WHEN is_running THEN top ELSE job."id" END AS "blamed!",
                budget AS "budget!", "limit" AS "limit!", tokens AS "tokens!"
            FROM job, LATERAL (SELECT * FROM spent WHERE top = ANY(line) ORDER BY depth LIMIT 1) highest"#,
            jobs as &[JobId],
            limits.tree_tokens.map(|limit| bigint(limit.get())),
            limits.daily_tokens.map(|limit| bigint(limit.get())),
        )
        .map(|row| Overspend {
            top: row.top.into(),
            blamed: row.blamed.into(),
            budget: match row.budget.as_str() {
                "job" => Budget::Job,
                "tree" => Budget::Tree,
                _ => Budget::Day,
            },
            limit: row.limit.unsigned_abs(),
            tokens: row.tokens.unsigned_abs(),
        });
        self.bounded(query.fetch_all(&self.pool)).await
    }
}
