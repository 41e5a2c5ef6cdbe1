-- `at` is when a pending one is due, and when a failed one was last tried. `person` caused it, and
-- `is_unlinked` says that someone did who has been erased.
CREATE TABLE schedules (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    key TEXT NOT NULL,
    id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    status TEXT NOT NULL,
    person TEXT,
    is_unlinked BOOLEAN NOT NULL,
    function_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    attempts INTEGER NOT NULL,
    last_error TEXT,
    arguments TEXT NOT NULL,
    PRIMARY KEY (workspace_id, datastore, key)
);

-- Each of these is partial or lacks the workspace. So PostgreSQL cannot take it for the primary key
-- in a plan that it makes while the table is still empty.
CREATE INDEX schedules_by_id ON schedules (id);
CREATE INDEX schedules_by_function ON schedules (function_id, status, at, id);
CREATE INDEX schedules_by_person ON schedules (workspace_id, person, datastore)
    WHERE person IS NOT NULL;
CREATE INDEX schedules_due ON schedules (at) WHERE status = 'pending';
CREATE INDEX schedules_pending ON schedules (workspace_id, at, id) WHERE status = 'pending';
CREATE INDEX schedules_failed ON schedules (workspace_id, at, id) WHERE status = 'failed';

-- How many are pending, for the limit. The datastore's lock covers its row.
CREATE TABLE schedule_counts (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    pending BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, datastore)
) WITHOUT ROWID;
