//! Leaving things for a running job, and reading them as its watcher.

use monitor_core::{Child, ChildOutcome, Mail, Message, Stop};
use uuid::Uuid;

use crate::{Fence, JobId, Result, Store, storable, tree};

/// More of a child's answer than any wake-up carries.
const CHILD_TEXT_CHARS: i32 = 8_001;

#[derive(Debug, Clone, Default)]
pub struct Mailbox {
    /// The job's signal count, read before everything else in here.
    pub signals: i64,
    pub mail: Mail,
    /// The messages that have not been offered to a live run.
    pub unoffered: Vec<Uuid>,
    pub answers: Vec<ApprovalAnswer>,
    pub waits_for_child: bool,
    /// The serial of an abort, of any job on this runtime, whose verdict is not yet in.
    pub unresolved_abort: Option<i64>,
    /// During this attempt an abort was sent whose verdict never came.
    pub abort_lapsed: bool,
}

#[derive(Debug, Clone)]
pub struct ApprovalAnswer {
    pub id: Uuid,
    pub approval_id: String,
    pub approve: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Letter<'a> {
    Message(&'a str),
    Answer { approval_id: &'a str, approve: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Posting {
    /// `live` says whether the job has a run to offer it to.
    Posted {
        id: Uuid,
        live: bool,
    },
    JobEnded,
    MailboxFull,
}

impl Store {
    /// `None` if the job is no longer the caller's.
    pub async fn mailbox(&self, fence: &Fence) -> Result<Option<Mailbox>> {
        let query = sqlx::query!(
            r#"SELECT "signals", "stop"::text, "childCount" AS children,
                coalesce("misdirectedAttempt" = "attempt", false) AS "misdirected!",
                EXISTS (SELECT FROM "LiveWait" WHERE "jobId" = $1 AND "onChild") AS "waits_for_child!",
                CASE WHEN "abortUntil" > now() THEN "abortSerial" END AS unresolved_abort,
                coalesce(
                    greatest("abortLapsedAt", CASE WHEN "abortUntil" <= now() THEN "abortUntil" END) > "sendBy",
                    false
                ) AS "abort_lapsed!"
            FROM "AgentJob" LEFT JOIN "Runtime" ON "name" = "runtime" WHERE "id" = $1 AND "epoch" = $2"#,
            fence.job.as_str(),
            fence.epoch,
        );
        let Some(row) = self.bounded(query.fetch_optional(&self.pool)).await? else {
            return Ok(None);
        };

        let stop = row
            .stop
            .map(|stop| serde_json::from_str(&stop).unwrap_or(Stop::Abort { reason: stop }));
        let mut mailbox = Mailbox {
            signals: row.signals,
            mail: Mail { stop, misdirected_abort: row.misdirected, ..Mail::default() },
            waits_for_child: row.waits_for_child,
            unresolved_abort: row.unresolved_abort,
            abort_lapsed: row.abort_lapsed,
            ..Mailbox::default()
        };
        if row.children > 0 {
            mailbox.mail.children = self.children(&fence.job).await?;
        }
        if row.signals > 0 {
            self.read_letters(&fence.job, &mut mailbox).await?;
        }
        Ok(Some(mailbox))
    }

    async fn children(&self, parent: &JobId) -> Result<Vec<Child>> {
        let query = sqlx::query!(
            r#"SELECT "id", "botId" AS bot_id, "detached", "status",
                coalesce("error", substr("result", 1, $2)) AS text
            FROM "AgentJob" WHERE "parentJobId" = $1 ORDER BY "createdAt""#,
            parent.as_str(),
            CHILD_TEXT_CHARS,
        )
        .map(|row| Child {
            job_id: row.id,
            agent: row.bot_id,
            detached: row.detached,
            outcome: (row.status != "running")
                .then(|| ChildOutcome { status: row.status, text: row.text.unwrap_or_default() }),
        });
        self.bounded(query.fetch_all(&self.pool)).await
    }

    async fn read_letters(&self, job: &JobId, mailbox: &mut Mailbox) -> Result<()> {
        let query = sqlx::query!(
            r#"SELECT "id", "text", "approve", "taken" FROM "JobMessage" WHERE "jobId" = $1 ORDER BY "createdAt""#,
            job.as_str(),
        );
        for row in self.bounded(query.fetch_all(&self.pool)).await? {
            match (row.approve, row.taken) {
                (Some(_), Some(_)) => {}
                (Some(approve), None) => {
                    mailbox.answers.push(ApprovalAnswer {
                        id: row.id,
                        approval_id: row.text,
                        approve,
                    });
                }
                (None, taken) => {
                    mailbox.unoffered.extend(taken.is_none().then_some(row.id));
                    mailbox.mail.messages.push(Message { id: row.id.to_string(), text: row.text });
                }
            }
        }
        Ok(())
    }

    /// Leaves a letter for a running job, unless it is a message and the job has `max_messages`.
    pub async fn post(
        &self,
        job: &JobId,
        letter: Letter<'_>,
        max_messages: i64,
    ) -> Result<Posting> {
        let (text, approve) = match letter {
            Letter::Message(text) => (storable(text), None),
            Letter::Answer { approval_id, approve } => (storable(approval_id), Some(approve)),
        };
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            if !tree::wake(&mut transaction, job).await? {
                return Ok(Posting::JobEnded);
            }
            let id = Uuid::new_v4();
            let live = sqlx::query_scalar!(
                r#"INSERT INTO "JobMessage" ("id", "jobId", "text", "approve") SELECT $1, $2, $3, $4
                WHERE $4::boolean IS NOT NULL
                    OR (SELECT count(*) FROM "JobMessage" WHERE "jobId" = $2 AND "approve" IS NULL) < $5
                RETURNING EXISTS (SELECT FROM "AgentJob" WHERE "id" = $2 AND "sendBy" IS NOT NULL) AS "live!""#,
                id,
                job.as_str(),
                &*text,
                approve,
                max_messages,
            )
            .fetch_optional(&mut *transaction)
            .await?;
            let Some(live) = live else { return Ok(Posting::MailboxFull) };
            transaction.commit().await.map(|()| Posting::Posted { id, live })
        })
        .await
    }

    pub async fn mark_offered(&self, letter: Uuid, taken: bool) -> Result<()> {
        let query =
            sqlx::query!(r#"UPDATE "JobMessage" SET "taken" = $2 WHERE "id" = $1"#, letter, taken);
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// Whether the live run took the letter. `None` until it has been offered.
    pub async fn was_taken(&self, letter: Uuid) -> Result<Option<bool>> {
        let query =
            sqlx::query_scalar!(r#"SELECT "taken" FROM "JobMessage" WHERE "id" = $1"#, letter);
        Ok(self.bounded(query.fetch_optional(&self.pool)).await?.flatten())
    }
}
