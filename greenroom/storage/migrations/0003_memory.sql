ALTER TABLE workspaces ADD COLUMN withhold_everything BOOLEAN NOT NULL DEFAULT false;

-- The current version of each memory. What search holds of it can be made again from this row.
CREATE TABLE memories (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    version INTEGER NOT NULL,
    memory_type TEXT NOT NULL,
    subject_id TEXT NOT NULL,
    author_agent TEXT,
    session_id TEXT,
    category TEXT NOT NULL,
    confidence FLOAT NOT NULL,
    verification TEXT NOT NULL,
    availability TEXT NOT NULL,
    match_key TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    reason TEXT,
    writer TEXT NOT NULL,
    origin TEXT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (workspace_id, id)
);
-- While a table is small PostgreSQL finds every index equally good, and it keeps the plans that it
-- made then. `<> ''` always holds, and reserves an index for the statements that repeat it.
CREATE INDEX memories_by_subject ON memories (workspace_id, memory_type, subject_id, id)
    WHERE subject_id <> '';
CREATE INDEX memories_by_author ON memories (workspace_id, author_agent, id)
    WHERE author_agent IS NOT NULL;
CREATE INDEX memories_by_text
    ON memories (workspace_id, match_key, availability, memory_type, subject_id)
    WHERE match_key <> '';
CREATE INDEX memories_withheld ON memories (workspace_id, availability, memory_type, subject_id)
    WHERE availability = 'withheld' AND memory_type <> '';

-- The versions that were replaced, each as one document with the members of a row above.
CREATE TABLE memory_versions (
    workspace_id TEXT NOT NULL,
    memory_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    verification TEXT NOT NULL,
    person TEXT,
    memory TEXT NOT NULL,
    PRIMARY KEY (workspace_id, memory_id, version)
);
CREATE INDEX memory_versions_by_person ON memory_versions (workspace_id, person)
    WHERE person IS NOT NULL;

-- What callers see of a task. Its messages are in `task_queue`, and go when it ends.
CREATE TABLE tasks (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    memory_type TEXT NOT NULL,
    subject_id TEXT NOT NULL,
    author_agent TEXT,
    status TEXT NOT NULL,
    error TEXT,
    idempotency_fingerprint TEXT,
    request_fingerprint TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT,
    memory_ids TEXT NOT NULL,
    PRIMARY KEY (workspace_id, id)
);
CREATE INDEX tasks_by_subject ON tasks (workspace_id, memory_type, subject_id, id)
    WHERE subject_id <> '';
CREATE UNIQUE INDEX tasks_by_idempotency ON tasks (workspace_id, idempotency_fingerprint)
    WHERE idempotency_fingerprint IS NOT NULL;
CREATE INDEX tasks_by_expiry ON tasks (expires_at) WHERE expires_at IS NOT NULL;

-- Only the first task of each subject has a `due_at`, the time from which a process may take it.
CREATE TABLE task_queue (
    workspace_id TEXT NOT NULL,
    memory_type TEXT NOT NULL,
    subject_id TEXT NOT NULL,
    place BIGINT NOT NULL,
    task_id TEXT NOT NULL,
    needs_model BOOLEAN NOT NULL,
    attempts INTEGER NOT NULL,
    lease TEXT,
    due_at BIGINT,
    work TEXT NOT NULL,
    PRIMARY KEY (workspace_id, task_id)
);
CREATE UNIQUE INDEX task_queue_in_order
    ON task_queue (workspace_id, memory_type, subject_id, place) WHERE subject_id <> '';
CREATE INDEX task_queue_by_time ON task_queue (due_at) WHERE due_at IS NOT NULL;

-- The searches of a workspace on the latest UTC day that had any.
CREATE TABLE search_counts (
    workspace_id TEXT PRIMARY KEY,
    day BIGINT NOT NULL,
    searches BIGINT NOT NULL
);
