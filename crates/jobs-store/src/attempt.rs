//! Attempts: the runs of a job, and the conversations that they speak in.

use sqlx::PgConnection;
use uuid::Uuid;

use crate::{JobId, Result, Store, Timestamp};

/// The ids of a run, chosen and stored before it starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlannedAttempt {
    pub runtime: String,
    pub bot_id: String,
    pub conversation_id: Uuid,
    /// The answer that it follows.
    pub parent_id: Option<Uuid>,
    pub request_id: Uuid,
    pub response_id: Uuid,
}

impl PlannedAttempt {
    pub fn new(
        runtime: &str,
        bot_id: &str,
        conversation_id: Uuid,
        parent_id: Option<Uuid>,
    ) -> Self {
        Self {
            runtime: runtime.into(),
            bot_id: bot_id.into(),
            conversation_id,
            parent_id,
            request_id: Uuid::new_v4(),
            response_id: Uuid::new_v4(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub number: i32,
    pub runtime: String,
    pub bot_id: String,
    pub conversation_id: Uuid,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

/// The newest job that has used a conversation, and where it left off.
#[derive(Debug, Clone)]
pub struct ConversationEnd {
    pub job: JobId,
    pub runtime: String,
    pub last_answer: Option<Uuid>,
}

impl Store {
    pub async fn attempts(&self, job: &JobId) -> Result<Vec<Attempt>> {
        let query = sqlx::query_as!(
            Attempt,
            r#"SELECT "number", "runtime", "botId" AS bot_id, "conversationId" AS conversation_id,
                "startedAt" AS started_at, "endedAt" AS ended_at
            FROM "JobAttempt" WHERE "jobId" = $1 ORDER BY "number""#,
            job.as_str(),
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    pub async fn conversation_end(&self, conversation: Uuid) -> Result<Option<ConversationEnd>> {
        let query = sqlx::query_as!(
            ConversationEnd,
            r#"SELECT "jobId" AS job, "runtime",
                CASE WHEN "answered" THEN "responseId" ELSE "parentId" END AS last_answer
            FROM "JobAttempt" attempt WHERE "conversationId" = $1
            ORDER BY (SELECT "createdAt" FROM "AgentJob" WHERE "id" = attempt."jobId") DESC, "number" DESC
            LIMIT 1"#,
            conversation,
        );
        self.bounded(query.fetch_optional(&self.pool)).await
    }
}

/// Writes the row for the attempt that the job has just moved on to.
pub(crate) async fn plan(
    connection: &mut PgConnection,
    job: &JobId,
    attempt: &PlannedAttempt,
) -> sqlx::Result<()> {
    sqlx::query!(
        r#"INSERT INTO "JobAttempt"
            ("jobId", "number", "runtime", "botId", "conversationId", "parentId", "requestId", "responseId")
        SELECT "id", "attempt", "runtime", "botId", "conversationId", $2, $3, $4
        FROM "AgentJob" WHERE "id" = $1"#,
        job.as_str(),
        attempt.parent_id,
        attempt.request_id,
        attempt.response_id,
    )
    .execute(connection)
    .await
    .map(drop)
}
