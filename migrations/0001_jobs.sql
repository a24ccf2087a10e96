-- A process that embeds the supervisor. While it lives, it holds an advisory lock on its id.
CREATE TABLE "Replica" (
    "id" INT GENERATED ALWAYS AS IDENTITY (CYCLE) PRIMARY KEY,
    "service" TEXT NOT NULL,
    -- Whole runtimes ("librechat") and single agents ("built-in/forge/task-runner").
    "serves" TEXT[] NOT NULL DEFAULT '{}',
    "seenAt" TIMESTAMPTZ NOT NULL DEFAULT now(),
    "leaseUntil" TIMESTAMPTZ NOT NULL,
    -- The row lingers, so that a job which it committed in its last moment is still found.
    "retiredAt" TIMESTAMPTZ
);

-- What replicas must agree on about a runtime. A null limit is no limit.
CREATE TABLE "Runtime" (
    "name" TEXT PRIMARY KEY,
    "directory" JSON,
    "honoursOverrides" BOOLEAN NOT NULL DEFAULT false,
    "maxConcurrent" INT CHECK ("maxConcurrent" > 0),
    "startsPerMinute" INT CHECK ("startsPerMinute" > 0),
    "learnedConcurrent" INT CHECK ("learnedConcurrent" > 0),
    "learnedPerMinute" INT CHECK ("learnedPerMinute" > 0),
    "learnedUntil" TIMESTAMPTZ,
    "violations" INT NOT NULL DEFAULT 0,
    "pausedUntil" TIMESTAMPTZ,
    -- The abort whose verdict is not yet in. One that stays past its time has lost its sender.
    "abortSerial" BIGINT NOT NULL DEFAULT 0,
    "abortUntil" TIMESTAMPTZ,
    "abortLapsedAt" TIMESTAMPTZ
);

CREATE VIEW "RuntimeLimit" AS
SELECT "name",
    least("maxConcurrent", CASE WHEN "learnedUntil" > now() THEN "learnedConcurrent" END) AS "concurrent",
    least("startsPerMinute", CASE WHEN "learnedUntil" > now() THEN "learnedPerMinute" END) AS "perMinute",
    coalesce("pausedUntil" > now(), false) AS "paused"
FROM "Runtime";

-- Allowance in use beyond the live runs: a start within its minute, or a slot that is cooling down.
CREATE TABLE "RuntimeHold" (
    "runtime" TEXT NOT NULL,
    "kind" TEXT NOT NULL CHECK ("kind" IN ('start', 'slot')),
    "jobId" TEXT NOT NULL,
    "epoch" BIGINT NOT NULL,
    "until" TIMESTAMPTZ NOT NULL,
    PRIMARY KEY ("runtime", "kind", "jobId", "epoch")
);

CREATE TABLE "RuntimeLogin" (
    "runtime" TEXT PRIMARY KEY,
    "login" TEXT
);

-- A running job is live ("sendBy" is set), queued ("dueAt" is set) or waiting for its children.
CREATE TABLE "AgentJob" (
    "id" TEXT COLLATE "C" PRIMARY KEY,
    "jobId" TEXT GENERATED ALWAYS AS ("id") STORED,
    "runtime" TEXT NOT NULL,
    "botId" TEXT NOT NULL,
    "taskPrompt" TEXT NOT NULL,
    "status" TEXT NOT NULL DEFAULT 'running'
        CHECK ("status" IN ('running', 'completed', 'failed', 'aborted')),
    "activity" TEXT,
    "createdAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    "startedAt" TIMESTAMPTZ,
    "completedAt" TIMESTAMPTZ,
    "retryCount" INT NOT NULL DEFAULT 0,
    "owner" TEXT COLLATE "C" NOT NULL,
    "title" TEXT,
    "department" TEXT,
    "project" TEXT,
    "phase" TEXT,
    "workProduct" TEXT,
    "metadata" JSONB NOT NULL DEFAULT '{}',

    "parentJobId" TEXT COLLATE "C" REFERENCES "AgentJob",
    -- From the root down to the parent.
    "ancestors" TEXT[] COLLATE "C" NOT NULL DEFAULT '{}',
    "rootJobId" TEXT COLLATE "C" NOT NULL GENERATED ALWAYS AS (coalesce("ancestors"[1], "id")) STORED,
    "detached" BOOLEAN NOT NULL DEFAULT false,
    "childCount" INT NOT NULL DEFAULT 0,

    "idempotencyKey" TEXT,
    "fingerprint" BYTEA,
    "maxTokens" BIGINT,
    "tokens" BIGINT NOT NULL DEFAULT 0,

    -- JSON, not JSONB, which refuses an escaped NUL. "spec" never changes; "ledger" is the monitor's.
    "spec" JSON NOT NULL,
    "ledger" JSON NOT NULL DEFAULT '{}',
    "journalLength" INT NOT NULL DEFAULT 0,
    "attempt" INT NOT NULL DEFAULT 1,
    "conversationId" UUID NOT NULL,

    "result" TEXT,
    "resultChars" INT NOT NULL DEFAULT 0,
    "resultValue" JSON,
    "error" TEXT,

    "replicaId" INT,
    -- Rises whenever the job changes hands. Each write by its watcher must match it.
    "epoch" BIGINT NOT NULL DEFAULT 0,
    -- Rises whenever something is left for the job. An attempt is concluded only on the latest mail.
    "signals" BIGINT NOT NULL DEFAULT 0,
    "stop" JSON,
    "misdirectedAttempt" INT,
    "sendBy" TIMESTAMPTZ,
    "dueAt" TIMESTAMPTZ,
    -- The place in the queue. An owner's jobs take successive turns, so owners alternate.
    "turn" BIGINT NOT NULL DEFAULT 0,
    "troubledSince" TIMESTAMPTZ,
    -- When a failure that nobody has read raises a todo.
    "unheardAt" TIMESTAMPTZ,

    CONSTRAINT "AgentJob_ended_check" CHECK (
        CASE WHEN "status" = 'running'
            THEN "completedAt" IS NULL AND "activity" IS NOT NULL AND num_nonnulls("sendBy", "dueAt") < 2
            ELSE "completedAt" IS NOT NULL AND num_nonnulls("activity", "replicaId", "sendBy", "dueAt") = 0
        END
    )
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.01);

CREATE INDEX "AgentJob_createdAt_idx" ON "AgentJob" ("createdAt", "id");
CREATE INDEX "AgentJob_owner_idx" ON "AgentJob" ("owner", "createdAt", "id");
CREATE INDEX "AgentJob_botId_idx" ON "AgentJob" ("botId", "createdAt", "id");
CREATE INDEX "AgentJob_status_idx" ON "AgentJob" ("status", "createdAt", "id") WHERE "status" <> 'completed';
CREATE INDEX "AgentJob_project_idx" ON "AgentJob" ("project", "createdAt", "id") WHERE "project" IS NOT NULL;
CREATE INDEX "AgentJob_parentJobId_idx" ON "AgentJob" ("parentJobId") WHERE "parentJobId" IS NOT NULL;
CREATE INDEX "AgentJob_rootJobId_idx" ON "AgentJob" ("rootJobId") WHERE "parentJobId" IS NOT NULL;
CREATE UNIQUE INDEX "AgentJob_idempotencyKey_idx" ON "AgentJob" ("owner", "idempotencyKey")
    WHERE "idempotencyKey" IS NOT NULL;
CREATE UNIQUE INDEX "AgentJob_conversationId_idx" ON "AgentJob" ("conversationId") WHERE "status" = 'running';
CREATE INDEX "AgentJob_owner_turn_idx" ON "AgentJob" ("owner", "turn") WHERE "completedAt" IS NULL;
CREATE INDEX "AgentJob_turn_idx" ON "AgentJob" ("runtime", "turn", "createdAt") WHERE "dueAt" IS NOT NULL;
CREATE INDEX "AgentJob_replicaId_idx" ON "AgentJob" ("replicaId")
    WHERE "replicaId" IS NOT NULL OR "sendBy" IS NOT NULL OR "stop" IS NOT NULL;
CREATE INDEX "AgentJob_troubledSince_idx" ON "AgentJob" ("troubledSince") WHERE "troubledSince" IS NOT NULL;
CREATE INDEX "AgentJob_unheardAt_idx" ON "AgentJob" ("unheardAt") WHERE "unheardAt" IS NOT NULL;

-- One run of an agent. The row is written when the run is planned, so its ids precede its start.
CREATE TABLE "JobAttempt" (
    "jobId" TEXT COLLATE "C" NOT NULL REFERENCES "AgentJob" ON DELETE CASCADE,
    "number" INT NOT NULL CHECK ("number" > 0),
    "runtime" TEXT NOT NULL,
    "botId" TEXT NOT NULL,
    "conversationId" UUID NOT NULL,
    "parentId" UUID,
    "requestId" UUID NOT NULL,
    "responseId" UUID NOT NULL,
    "startedAt" TIMESTAMPTZ,
    "endedAt" TIMESTAMPTZ,
    -- Whether the runtime kept the answer, so that the conversation can go on from it.
    "answered" BOOLEAN NOT NULL DEFAULT false,
    PRIMARY KEY ("jobId", "number")
) WITH (fillfactor = 90);

CREATE INDEX "JobAttempt_conversationId_idx" ON "JobAttempt" ("conversationId");

CREATE TABLE "JobEvent" (
    "jobId" TEXT COLLATE "C" NOT NULL REFERENCES "AgentJob" ON DELETE CASCADE,
    "number" INT NOT NULL,
    "attempt" INT NOT NULL,
    "at" TIMESTAMPTZ NOT NULL,
    "kind" TEXT NOT NULL,
    "step" JSON NOT NULL,
    PRIMARY KEY ("jobId", "number")
);

-- Words for a running job, or a person's answer to its request for approval.
CREATE TABLE "JobMessage" (
    "id" UUID PRIMARY KEY,
    "jobId" TEXT COLLATE "C" NOT NULL REFERENCES "AgentJob" ON DELETE CASCADE,
    "createdAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    -- For an answer, the id of the approval.
    "text" TEXT NOT NULL,
    "approve" BOOLEAN,
    -- Whether the live run took it. Null until it has been offered.
    "taken" BOOLEAN
);

CREATE INDEX "JobMessage_jobId_idx" ON "JobMessage" ("jobId");

-- An agent that is blocked in one of Forge's tools until another job ends.
CREATE TABLE "JobWait" (
    "id" BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    "jobId" TEXT COLLATE "C" NOT NULL REFERENCES "AgentJob" ON DELETE CASCADE,
    "attempt" INT NOT NULL,
    "targetJobId" TEXT COLLATE "C" NOT NULL,
    "onChild" BOOLEAN NOT NULL,
    "replicaId" INT NOT NULL,
    "until" TIMESTAMPTZ NOT NULL
);

CREATE INDEX "JobWait_jobId_idx" ON "JobWait" ("jobId");

CREATE VIEW "LiveWait" AS
SELECT wait."id", wait."jobId", wait."onChild", job."runtime"
FROM "JobWait" wait
JOIN "AgentJob" job ON job."id" = wait."jobId" AND job."attempt" = wait."attempt"
WHERE wait."until" > now() AND job."sendBy" IS NOT NULL
    AND (SELECT "status" FROM "AgentJob" WHERE "id" = wait."targetJobId") = 'running'
    AND EXISTS (SELECT FROM "Replica" WHERE "id" = wait."replicaId" AND "retiredAt" IS NULL);

-- Tokens by owner and UTC day. Each connection adds to a shard, so that none waits for another.
CREATE TABLE "DailyUsage" (
    "day" DATE NOT NULL DEFAULT (now() AT TIME ZONE 'UTC')::date,
    "owner" TEXT COLLATE "C" NOT NULL,
    "shard" INT NOT NULL DEFAULT pg_backend_pid() % 64,
    "tokens" BIGINT NOT NULL,
    PRIMARY KEY ("day", "owner", "shard")
) WITH (fillfactor = 50);

CREATE VIEW "UsageToday" AS
SELECT "owner", sum("tokens")::bigint AS "tokens"
FROM "DailyUsage" WHERE "day" = (now() AT TIME ZONE 'UTC')::date GROUP BY "owner";
