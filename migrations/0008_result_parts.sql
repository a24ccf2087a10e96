-- What an answer holds beyond the first 65,536 characters, which are in "AgentJob"."result".
-- Postgres reads a text from its beginning, so only parts make a late page as cheap as the first.
CREATE TABLE "JobResultPart" (
    "jobId" TEXT COLLATE "C" NOT NULL REFERENCES "AgentJob" ON DELETE CASCADE,
    -- In characters.
    "offset" INT NOT NULL,
    "text" TEXT NOT NULL,
    PRIMARY KEY ("jobId", "offset")
);

-- Compressing a huge answer would hold up its job's end for several times as long as writing it.
ALTER TABLE "JobResultPart" ALTER COLUMN "text" SET STORAGE EXTERNAL;
