-- name: mark
INSERT INTO erasures (workspace_id, person_fingerprint, erased_at_us)
VALUES (:workspace_id, :person_fingerprint, :erased_at_us)
ON CONFLICT (workspace_id, person_fingerprint) DO UPDATE SET erased_at_us = excluded.erased_at_us;

-- name: records
DELETE FROM records
WHERE workspace_id = :workspace_id AND owner = :person
  AND datastore IN (SELECT name FROM datastores WHERE workspace_id = :workspace_id)
RETURNING datastore;

-- name: idempotent_answers
DELETE FROM receipts WHERE workspace_id = :workspace_id AND person = :person RETURNING 1;

-- name: tokens
DELETE FROM subject_tokens WHERE workspace_id = :workspace_id AND person = :person RETURNING 1;

-- name: keys
UPDATE keys SET revoked_at = :now
WHERE workspace_id = :workspace_id AND person = :person AND revoked_at IS NULL
RETURNING id;
