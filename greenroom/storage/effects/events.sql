-- name: insert
INSERT INTO events (workspace_id, datastore, sequence, id, type, at, function, call_id, data)
SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, sequence BIGINT, id TEXT, type TEXT,
                   at BIGINT, function TEXT, call_id TEXT, data TEXT) AS given;
