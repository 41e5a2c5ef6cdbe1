-- name: schema_version
SELECT max(version) FROM greenroom_migrations;

-- name: record_migration
INSERT INTO greenroom_migrations (version, applied_at) VALUES (:version, :at);

-- name: workspace_ids
SELECT id FROM workspaces;

-- name: sweep_answers
DELETE FROM receipts
WHERE expires_at <= :now AND (workspace_id, person, key_id, key) IN (
    SELECT workspace_id, person, key_id, key FROM receipts WHERE expires_at <= :now LIMIT :most
)
RETURNING 1;

-- name: sweep_subject_tokens
DELETE FROM subject_tokens
WHERE secret_hash IN (SELECT secret_hash FROM subject_tokens WHERE expires_at <= :now LIMIT :most)
RETURNING 1;

-- name: sweep_logins
DELETE FROM logins
WHERE secret_hash IN (SELECT secret_hash FROM logins WHERE expires_at <= :now LIMIT :most)
RETURNING 1;

-- name: sweep_login_attempts
DELETE FROM login_attempts
WHERE expires_at <= :now
  AND source IN (SELECT source FROM login_attempts WHERE expires_at <= :now LIMIT :most)
RETURNING 1;
