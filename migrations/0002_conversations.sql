-- One run of the built-in runtime. A conversation is a tree of runs, each following its parent.
CREATE TABLE "ConversationRun" (
    -- The attempt's "responseId".
    "id" UUID PRIMARY KEY,
    "conversationId" UUID NOT NULL,
    "parentId" UUID REFERENCES "ConversationRun",
    "jobId" TEXT COLLATE "C" NOT NULL REFERENCES "AgentJob" ON DELETE CASCADE,
    -- The bot that the run began with.
    "botId" TEXT NOT NULL,
    -- The bot that the conversation was last handed to, in this run or in one that it follows.
    "handedTo" TEXT,
    "terms" JSON NOT NULL,
    "status" TEXT NOT NULL DEFAULT 'running' CHECK ("status" IN ('running', 'ended', 'aborted')),
    "stepCount" INT NOT NULL DEFAULT 1,
    "createdAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);

CREATE INDEX "ConversationRun_conversationId_idx" ON "ConversationRun" ("conversationId", "createdAt");
CREATE INDEX "ConversationRun_parentId_idx" ON "ConversationRun" ("parentId") WHERE "parentId" IS NOT NULL;
CREATE INDEX "ConversationRun_jobId_idx" ON "ConversationRun" ("jobId");

-- Only ever appended to. Step 0 holds the prompt.
CREATE TABLE "ConversationStep" (
    "runId" UUID NOT NULL REFERENCES "ConversationRun" ON DELETE CASCADE,
    "number" INT NOT NULL,
    "at" TIMESTAMPTZ NOT NULL DEFAULT now(),
    "entries" JSON NOT NULL,
    PRIMARY KEY ("runId", "number")
);
