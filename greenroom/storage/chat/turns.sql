-- name: rewrite
UPDATE receipts SET answer = :answer
WHERE (workspace_id, person, key_id, key) = (:workspace_id, :person, :key_id, :key);

-- name: delete
DELETE FROM receipts
WHERE (workspace_id, person, key_id, key) = (:workspace_id, :person, :key_id, :key);
