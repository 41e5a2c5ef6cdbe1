-- name: schema_version
SELECT max(version) FROM greenroom_migrations;

-- name: record_migration
INSERT INTO greenroom_migrations (version, applied_at) VALUES (:version, :at);

-- name: workspace_ids
SELECT id FROM workspaces;

-- Each sweep is a `Removal`.

-- name: sweep_answers
DELETE FROM receipts
WHERE expires_at <= :now AND (workspace_id, person, key_id, key) IN (
    SELECT workspace_id, person, key_id, key FROM receipts
    WHERE expires_at <= :now
      AND expires_at >= :expires_at -- optional
    ORDER BY expires_at LIMIT :most
)
RETURNING expires_at;

-- name: sweep_subject_tokens
DELETE FROM subject_tokens
WHERE secret_hash IN (
    SELECT secret_hash FROM subject_tokens
    WHERE expires_at <= :now
      AND expires_at >= :expires_at -- optional
    ORDER BY expires_at LIMIT :most
)
RETURNING expires_at;

-- name: sweep_logins
DELETE FROM logins
WHERE secret_hash IN (
    SELECT secret_hash FROM logins
    WHERE expires_at <= :now
      AND secret_hash > :secret_hash -- optional
    ORDER BY secret_hash LIMIT :most
)
RETURNING secret_hash;

-- name: sweep_login_attempts
DELETE FROM login_attempts
WHERE expires_at <= :now AND source IN (
    SELECT source FROM login_attempts
    WHERE expires_at <= :now
      AND source > :source -- optional
    ORDER BY source LIMIT :most
)
RETURNING source;
