-- All that the search indexes are built from. Every change gives its row the workspace's next
-- serial, so that a process catches up by reading the rows past the last one it saw. A removal
-- leaves a row without a document for a while. `vector` is base64, and `model` is what made it.
CREATE TABLE searchables (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    serial BIGINT NOT NULL,
    removed_at BIGINT,
    document TEXT,
    model TEXT,
    vector TEXT,
    PRIMARY KEY (workspace_id, id)
);
CREATE INDEX searchables_by_serial ON searchables (workspace_id, serial);
CREATE INDEX searchables_removed ON searchables (workspace_id, removed_at)
WHERE removed_at IS NOT NULL;
