-- name: load
SELECT given.place, r.request_fingerprint, r.expires_at, r.answer, NULL, NULL
FROM ROWS(:answers; place INTEGER, workspace_id TEXT, key_id TEXT, person TEXT, key TEXT) AS given
CROSS JOIN receipts r
WHERE (r.workspace_id, r.person, r.key_id, r.key)
    = (given.workspace_id, given.person, given.key_id, given.key);

-- name: check
SELECT 1
FROM ROWS(:answers; workspace_id TEXT, key_id TEXT, person TEXT, key TEXT,
          expires_at BIGINT) AS given
WHERE coalesce(given.expires_at, -1) <> coalesce((
    SELECT r.expires_at FROM receipts r
    WHERE (r.workspace_id, r.person, r.key_id, r.key)
        = (given.workspace_id, given.person, given.key_id, given.key)), -1);

-- name: insert
-- No lock covers an idempotency key: of two transactions that insert one, the second collides.
INSERT INTO receipts (workspace_id, key_id, person, key, request_fingerprint, answer, expires_at)
SELECT * FROM ROWS(:rows; workspace_id TEXT, key_id TEXT, person TEXT, key TEXT,
                   request_fingerprint TEXT, answer TEXT, expires_at BIGINT) AS given;

-- name: delete_expired
DELETE FROM receipts
WHERE (workspace_id, key_id, person, key, expires_at) IN (
    SELECT * FROM ROWS(:rows; workspace_id TEXT, key_id TEXT, person TEXT, key TEXT,
                       expires_at BIGINT) AS given
);

-- name: erase
DELETE FROM receipts
WHERE (workspace_id, person, key_id, key) IN (
    SELECT workspace_id, person, key_id, key FROM receipts
    WHERE workspace_id = :workspace_id AND person = :person
      AND (key_id, key) > (:key_id, :key) -- optional
    ORDER BY key_id, key LIMIT :most
)
RETURNING key_id, key;
