-- The answers to idempotent requests. Their table is `receipts`.

-- name: load
SELECT given.place, r.request_fingerprint, r.answer, r.expires_at
FROM ROWS(:keys; place INTEGER, workspace_id TEXT, key_id TEXT, person TEXT, key TEXT) AS given
CROSS JOIN receipts r
WHERE (r.workspace_id, r.person, r.key_id, r.key)
    = (given.workspace_id, given.person, given.key_id, given.key);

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
