-- The answers to idempotent requests. Their table is `receipts`.

-- name: load
SELECT given.place, r.request_fingerprint, r.answer, r.expires_at
FROM ROWS(:keys; place INTEGER, workspace_id TEXT, key_id TEXT, person TEXT, key TEXT) AS given
CROSS JOIN receipts r
WHERE (r.workspace_id, r.person, r.key_id, r.key)
    = (given.workspace_id, given.person, given.key_id, given.key);
