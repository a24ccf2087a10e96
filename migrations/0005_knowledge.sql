-- An ingested document, or a memory.
CREATE TABLE "KnowledgeSource" (
    "id" BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    "owner" TEXT COLLATE "C" NOT NULL,
    "kind" TEXT NOT NULL CHECK ("kind" IN ('document', 'memory')),
    -- A document's source, or a memory's id.
    "name" TEXT COLLATE "C" NOT NULL,
    -- A memory that no compaction has been started for.
    "awaitsCompaction" BOOLEAN NOT NULL,
    "storedAt" TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);

CREATE UNIQUE INDEX "KnowledgeSource_name_idx" ON "KnowledgeSource" ("owner", "kind", "name");
CREATE INDEX "KnowledgeSource_awaitsCompaction_idx" ON "KnowledgeSource" ("owner") WHERE "awaitsCompaction";

CREATE TABLE "KnowledgePassage" (
    "id" BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    "sourceId" BIGINT NOT NULL REFERENCES "KnowledgeSource" ON DELETE CASCADE,
    -- Copied from the source, so that a search needs no join to stay with one owner.
    "owner" TEXT COLLATE "C" NOT NULL,
    "kind" TEXT NOT NULL,
    "heading" TEXT NOT NULL,
    "text" TEXT NOT NULL,
    "words" TSVECTOR NOT NULL,
    -- One signed byte for each dimension.
    "vector" BYTEA,
    "vectorModel" TEXT,
    CHECK (("vector" IS NULL) = ("vectorModel" IS NULL))
);

CREATE INDEX "KnowledgePassage_sourceId_idx" ON "KnowledgePassage" ("sourceId");
CREATE INDEX "KnowledgePassage_owner_idx" ON "KnowledgePassage" ("owner", "kind", "id");
CREATE INDEX "KnowledgePassage_words_idx" ON "KnowledgePassage" USING GIN ("words");
