-- Signs links to jobs. It is apart from FORGE_API_KEY, so that links outlive a rotation of keys.
CREATE TABLE "LinkSecret" (
    "isOnlyRow" BOOLEAN PRIMARY KEY DEFAULT true CHECK ("isOnlyRow"),
    "secret" BYTEA NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
);

INSERT INTO "LinkSecret" DEFAULT VALUES;

-- No runner takes up a blocked item, so it too waits for a person.
CREATE VIEW "TodoForPerson" AS
SELECT "id", "createdAt" FROM "TodoItem"
WHERE "status" IN ('open', 'in_progress', 'blocked') AND ("assignee" = 'person' OR "status" = 'blocked');
