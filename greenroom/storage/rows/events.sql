-- name: insert
INSERT INTO events (workspace_id, datastore, sequence, id, type, at, function, call_id, data)
SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, sequence BIGINT, id TEXT, type TEXT,
                   at BIGINT, function TEXT, call_id TEXT, data TEXT) AS given;

-- name: clear
DELETE FROM events
WHERE (workspace_id, datastore, sequence) IN (
    SELECT workspace_id, datastore, sequence FROM events
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND sequence > :sequence -- optional
    ORDER BY sequence LIMIT :most
)
RETURNING sequence;

-- name: clear_deliveries
DELETE FROM deliveries
WHERE (workspace_id, datastore, sequence, webhook_id) IN (
    SELECT workspace_id, datastore, sequence, webhook_id FROM deliveries
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND (sequence, webhook_id) > (:sequence, :webhook_id) -- optional
    ORDER BY sequence, webhook_id LIMIT :most
)
RETURNING sequence, webhook_id;

-- name: export_sequence
SELECT datastore, value AS newest FROM counters
WHERE (workspace_id, datastore, name) = (:workspace_id, :datastore, '')
  AND value > :newest -- optional
LIMIT :limit;

-- name: export
SELECT datastore, sequence, id, type AS event_type, at, function, call_id, data FROM events
WHERE workspace_id = :workspace_id AND datastore = :datastore
  AND sequence < :sequence -- optional
ORDER BY sequence DESC LIMIT :limit;
