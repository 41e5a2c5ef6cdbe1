-- The dashboard's forms that have been sent. They are `receipts` of no workspace, key or person.

-- name: claim
INSERT INTO receipts (workspace_id, person, key_id, key, request_fingerprint, answer, expires_at)
VALUES ('', '', '', :id, '', :answer, :expires_at)
ON CONFLICT DO NOTHING RETURNING 1;

-- name: answer
SELECT answer FROM receipts WHERE workspace_id = '' AND person = '' AND key_id = '' AND key = :id;

-- name: settle
UPDATE receipts SET answer = :answer
WHERE workspace_id = '' AND person = '' AND key_id = '' AND key = :id;

-- name: release
DELETE FROM receipts WHERE workspace_id = '' AND person = '' AND key_id = '' AND key = :id;
