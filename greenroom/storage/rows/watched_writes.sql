-- name: note
-- A step of every commit. The watches come first, since there mostly is none.
INSERT INTO watched_writes (workspace_id, watch_id, round, scope, key, kind)
SELECT w.workspace_id, w.id, w.round, given.scope, given.key, w.kind
FROM watches w
CROSS JOIN ROWS(:rows; workspace_id TEXT, kind TEXT, watched TEXT, scope TEXT, key TEXT) AS given
WHERE (w.workspace_id, w.kind, w.watched) = (given.workspace_id, given.kind, given.watched)
ON CONFLICT DO NOTHING;

-- name: erase
DELETE FROM watched_writes
WHERE (workspace_id, watch_id, round, scope, key) IN (
    SELECT workspace_id, watch_id, round, scope, key FROM watched_writes
    WHERE workspace_id = :workspace_id AND kind = 'datastore' AND scope = :person LIMIT :most
)
RETURNING workspace_id;
