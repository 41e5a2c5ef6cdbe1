-- name: insert_audit
INSERT INTO audit (workspace_id, id, event, key_id, request_id, at, detail, changes, written_by)
SELECT *, 8 FROM ROWS(:rows; workspace_id TEXT, id TEXT, event TEXT, key_id TEXT, request_id TEXT,
                      at BIGINT, detail TEXT, changes TEXT) AS given;

-- name: insert_usage
INSERT INTO usage (workspace_id, id, kind, name, key_id, at)
SELECT * FROM ROWS(:rows; workspace_id TEXT, id TEXT, kind TEXT, name TEXT, key_id TEXT,
                   at BIGINT) AS given;

-- name: list_audit
SELECT id, event, at, key_id, request_id, detail AS detail_json, changes AS changes_json
FROM audit
WHERE workspace_id = :workspace_id
  AND event = :event -- optional
  AND changes LIKE '%"' || :record_event || '"%' -- optional
  AND request_id = :request_id -- optional
  AND id >= :earliest -- optional
  AND id < :before -- optional
ORDER BY id DESC LIMIT :limit;

-- name: recent_calls
SELECT detail FROM audit
WHERE workspace_id = :workspace_id AND event = 'function.called'
ORDER BY id DESC LIMIT :limit;

-- name: list_usage
SELECT id, kind, name, at, key_id
FROM usage
WHERE workspace_id = :workspace_id
  AND kind = :kind -- optional
  AND name = :name -- optional
  AND id >= :earliest -- optional
  AND id < :before -- optional
ORDER BY id DESC LIMIT :limit;

-- name: total_usage
SELECT at / 86400000 AS day, kind, name, count(*) AS count
FROM usage
WHERE workspace_id = :workspace_id
  AND kind = :kind -- optional
  AND name = :name -- optional
  AND id >= :earliest -- optional
  AND id < :before -- optional
GROUP BY 1, 2, 3
ORDER BY 1 DESC, 2 DESC, 3 DESC;

-- name: count_calls
SELECT name, count(*) FROM usage
WHERE workspace_id = :workspace_id AND kind = 'tool_invocation'
GROUP BY name;

-- name: sweep_audit
DELETE FROM audit
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM audit
    WHERE workspace_id = :workspace_id AND id < :before
      AND id > :id -- optional
    ORDER BY id LIMIT :most
)
RETURNING id;

-- name: sweep_usage
DELETE FROM usage
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM usage
    WHERE workspace_id = :workspace_id AND id < :before
      AND id > :id -- optional
    ORDER BY id LIMIT :most
)
RETURNING id;
