CREATE TABLE "TodoList" (
    "id" TEXT COLLATE "C" PRIMARY KEY,
    "owner" TEXT COLLATE "C" NOT NULL,
    "name" TEXT NOT NULL,
    "description" TEXT,
    "department" TEXT,
    "project" TEXT,
    "createdAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);

CREATE UNIQUE INDEX "TodoList_name_idx" ON "TodoList" (lower("name"), "owner");
CREATE INDEX "TodoList_createdAt_idx" ON "TodoList" ("createdAt", "id");

CREATE TABLE "TodoItem" (
    "id" TEXT COLLATE "C" PRIMARY KEY,
    "listId" TEXT COLLATE "C" REFERENCES "TodoList",
    "owner" TEXT COLLATE "C" NOT NULL,
    "kind" TEXT NOT NULL CHECK ("kind" IN ('task', 'gate', 'failure', 'approval', 'notice')),
    "assignee" TEXT NOT NULL DEFAULT 'person' CHECK ("assignee" IN ('person', 'agent')),
    "status" TEXT NOT NULL DEFAULT 'open'
        CHECK ("status" IN ('open', 'in_progress', 'blocked', 'done', 'cancelled')),
    "title" TEXT NOT NULL,
    "description" TEXT,
    "department" TEXT,
    "project" TEXT,
    "phase" TEXT,
    "blocker" TEXT,
    "workProduct" TEXT,
    "note" TEXT,
    -- The job that raised it, or whose failure blocks it.
    "jobId" TEXT COLLATE "C" REFERENCES "AgentJob" ON DELETE SET NULL,
    -- The job that holds it while it is in progress, and afterwards the last that did.
    "claimedBy" TEXT COLLATE "C" REFERENCES "AgentJob" ON DELETE SET NULL,
    -- Whether that job was spawned to do it, or took it by itself.
    "dispatched" BOOLEAN NOT NULL DEFAULT false,
    -- Names a cause for as long as it lasts, so that it raises one todo. A gate keeps its cause
    -- until it is rejected or its approval is spent.
    "cause" TEXT COLLATE "C",
    "resolution" TEXT CHECK ("resolution" IN ('approved', 'rejected', 'retried', 'aborted')),
    "closedBy" TEXT,
    "createdAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    -- Every write sets it, and an edit is saved only if it has not moved.
    "updatedAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    "closedAt" TIMESTAMPTZ,

    CONSTRAINT "TodoItem_closed_check" CHECK (("closedAt" IS NOT NULL) = ("status" IN ('done', 'cancelled'))),
    CONSTRAINT "TodoItem_person_check" CHECK ("kind" = 'task' OR "assignee" = 'person')
);

CREATE UNIQUE INDEX "TodoItem_cause_idx" ON "TodoItem" ("cause") WHERE "cause" IS NOT NULL;
CREATE INDEX "TodoItem_jobId_idx" ON "TodoItem" ("jobId") WHERE "jobId" IS NOT NULL;
CREATE INDEX "TodoItem_claimedBy_idx" ON "TodoItem" ("claimedBy") WHERE "claimedBy" IS NOT NULL;
CREATE INDEX "TodoItem_createdAt_idx" ON "TodoItem" ("createdAt", "id");
CREATE INDEX "TodoItem_owner_idx" ON "TodoItem" ("owner", "createdAt", "id");
CREATE INDEX "TodoItem_listId_idx" ON "TodoItem" ("listId", "createdAt", "id") WHERE "listId" IS NOT NULL;
CREATE INDEX "TodoItem_project_idx" ON "TodoItem" (lower("project"), "createdAt", "id");
CREATE INDEX "TodoItem_kind_idx" ON "TodoItem" ("kind", "createdAt", "id") WHERE "kind" <> 'task';
CREATE INDEX "TodoItem_status_idx" ON "TodoItem" ("status", "assignee", "createdAt", "id") WHERE "status" <> 'done';

-- How often an owner has added a todo or called a person to one, in the last hour in which they did.
CREATE TABLE "TodoQuota" (
    "owner" TEXT COLLATE "C" PRIMARY KEY,
    "since" TIMESTAMPTZ NOT NULL DEFAULT now(),
    "used" BIGINT NOT NULL DEFAULT 1
);

-- The Inngest event to send when the job ends.
ALTER TABLE "AgentJob" ADD "completionEvent" JSON;

-- Where some process can deliver to. Nothing is queued for any other place.
CREATE TABLE "Destination" (
    "name" TEXT PRIMARY KEY CHECK ("name" IN ('inngest', 'webhook', 'file')),
    "until" TIMESTAMPTZ NOT NULL
);

-- What is still to be delivered: a todo, or the end of a job, copied so that it outlives the job.
CREATE TABLE "Outbox" (
    "id" TEXT COLLATE "C" PRIMARY KEY,
    "destination" TEXT NOT NULL,
    "todoId" TEXT COLLATE "C" REFERENCES "TodoItem" ON DELETE CASCADE,
    "jobId" TEXT COLLATE "C",
    "jobEnd" JSON,
    "createdAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    -- Moved ahead while a process tries it, and again when the try fails.
    "dueAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    "attempts" INT NOT NULL DEFAULT 0,
    "lastError" TEXT,

    CONSTRAINT "Outbox_content_check" CHECK (num_nonnulls("todoId", "jobEnd") = 1)
) WITH (autovacuum_vacuum_scale_factor = 0.01);

CREATE INDEX "Outbox_dueAt_idx" ON "Outbox" ("destination", "dueAt");
CREATE INDEX "Outbox_createdAt_idx" ON "Outbox" ("destination", "createdAt");
