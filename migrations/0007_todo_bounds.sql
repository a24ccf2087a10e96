-- How many jobs have ended without finishing it, since a person last opened it.
ALTER TABLE "TodoItem" ADD "unfinishedJobs" INT NOT NULL DEFAULT 0;

-- The index only makes the search of titles quick, so Forge does without it where the server
-- lacks the extension or the role may not create it.
DO $$ BEGIN
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    CREATE INDEX "TodoItem_title_idx" ON "TodoItem" USING GIN ("title" gin_trgm_ops);
EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR undefined_file OR undefined_object THEN
    RAISE WARNING 'searches of todos will read every title: %', SQLERRM;
END $$;
