-- While a datastore's records or a function's timers are being checked, every commit notes which of
-- them it writes. `watched` is the datastore's name or the function's id.
CREATE TABLE watches (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    watched TEXT NOT NULL,
    round INTEGER NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, id)
) WITHOUT ROWID;

-- `scope` is a record's owner, or a timer's datastore.
CREATE TABLE watched_writes (
    workspace_id TEXT NOT NULL,
    watch_id TEXT NOT NULL,
    round INTEGER NOT NULL,
    scope TEXT NOT NULL,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    PRIMARY KEY (workspace_id, watch_id, round, scope, key)
) WITHOUT ROWID;
