-- As they were declared, in JSON.
ALTER TABLE datastores ADD COLUMN indexes TEXT NOT NULL DEFAULT '[]';

-- `state` is 'building', 'ready' or 'dropped'. A build has come as far as the record at
-- (after_owner, after_key). Until `due_at`, the next step is left to the server `worker`.
CREATE TABLE indexes (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    number INTEGER NOT NULL,
    state TEXT NOT NULL,
    due_at BIGINT NOT NULL DEFAULT 0,
    worker TEXT NOT NULL DEFAULT '',
    after_owner TEXT NOT NULL DEFAULT '',
    after_key TEXT NOT NULL DEFAULT '',
    declared TEXT NOT NULL,
    PRIMARY KEY (workspace_id, datastore, number)
);
CREATE INDEX indexes_unfinished ON indexes (due_at) WHERE state <> 'ready';

-- `entry` ends in the record's key, after `key_at` characters. `holder` is a digest of the record's
-- owner, whose id would not fit in a row beside the entry. It is empty for a shared record.
CREATE TABLE index_entries (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    number INTEGER NOT NULL,
    holder TEXT NOT NULL,
    entry TEXT NOT NULL,
    key_at INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, datastore, number, holder, entry, key_at)
) WITHOUT ROWID;
CREATE INDEX index_entries_by_holder ON index_entries (workspace_id, datastore, holder, number, entry)
    WHERE holder <> '';
