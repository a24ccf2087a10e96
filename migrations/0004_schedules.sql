-- What replicas must agree on about a schedule. The schedule itself is a file in the repo.
CREATE TABLE "Schedule" (
    -- The file's name, with its letter case taken out.
    "key" TEXT COLLATE "C" PRIMARY KEY,
    -- Rises with each change to the schedule or its slots. Each write must match it.
    "version" BIGINT NOT NULL,
    -- The cron expression and time zone, and since when they have held.
    "timetable" TEXT NOT NULL,
    "since" TIMESTAMPTZ NOT NULL,
    -- Every slot from "since" up to this moment has been recorded.
    "recordedUntil" TIMESTAMPTZ NOT NULL,
    "pause" TEXT CHECK ("pause" IN ('operator', 'failures')),
    "failures" INT NOT NULL CHECK ("failures" >= 0),
    -- Why its slots make no jobs, if a person has to know.
    "trouble" TEXT
) WITH (fillfactor = 50);

-- One slot, or a stretch of slots that were all skipped for one reason.
CREATE TABLE "ScheduleSlot" (
    "schedule" TEXT COLLATE "C" NOT NULL REFERENCES "Schedule" ON DELETE CASCADE,
    "number" BIGINT NOT NULL,
    "dueAt" TIMESTAMPTZ NOT NULL,
    "lastDueAt" TIMESTAMPTZ NOT NULL,
    "count" BIGINT NOT NULL CHECK ("count" > 0),
    "origin" TEXT NOT NULL CHECK ("origin" IN ('clock', 'catch_up', 'manual')),
    "state" TEXT NOT NULL CHECK ("state" IN (
        'queued', 'starting', 'running', 'completed', 'failed', 'aborted', 'skipped', 'refused'
    )),
    "open" BOOLEAN NOT NULL GENERATED ALWAYS AS ("state" IN ('queued', 'starting', 'running')) STORED,
    "reason" TEXT,
    -- No foreign key: a slot outlives a job that retention removes.
    "jobId" TEXT COLLATE "C",
    "startedAt" TIMESTAMPTZ,
    PRIMARY KEY ("schedule", "number")
);

CREATE INDEX "ScheduleSlot_open_idx" ON "ScheduleSlot" ("schedule") WHERE "open";
