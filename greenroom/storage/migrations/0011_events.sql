-- A datastore's newest sequence is its row of `counters` with the empty name, which outlasts these.
CREATE TABLE events (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    id TEXT NOT NULL,
    type TEXT NOT NULL,
    at BIGINT NOT NULL,
    function TEXT NOT NULL,
    call_id TEXT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (workspace_id, datastore, sequence)
);
