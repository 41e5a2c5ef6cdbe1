ALTER TABLE datastores ADD COLUMN history_days BIGINT NOT NULL DEFAULT 0;

-- `number` rises with each change to a key, whatever the servers' clocks say. A delete has no
-- etag and no data.
CREATE TABLE history (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    key TEXT NOT NULL,
    number BIGINT NOT NULL,
    at BIGINT NOT NULL,
    etag TEXT,
    key_id TEXT,
    call_id TEXT,
    data TEXT,
    PRIMARY KEY (workspace_id, datastore, key, number)
);
-- Partial, so that PostgreSQL cannot take it for the primary key while the table is still empty.
CREATE INDEX history_by_time ON history (workspace_id, datastore, at) WHERE at > 0;
