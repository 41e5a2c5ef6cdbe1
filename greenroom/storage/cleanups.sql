-- name: insert
INSERT INTO clearings (workspace_id, kind, name, id, due_at, detail)
VALUES (:workspace_id, :kind, :name, :id, :due_at, :detail);

-- name: find
SELECT workspace_id, kind, name, id, detail AS detail_json FROM clearings
WHERE workspace_id = :workspace_id
  AND kind = :kind -- optional
  AND name = :name -- optional
;

-- name: due
SELECT workspace_id, kind, name, id, detail AS detail_json FROM clearings
WHERE kind = :kind AND due_at <= :now
ORDER BY due_at LIMIT 1;

-- name: put_off
UPDATE clearings SET due_at = :due_at
WHERE (workspace_id, kind, name, id) = (:workspace_id, :kind, :name, :id)
  AND due_at <= :now -- optional
RETURNING 1;

-- name: delete
DELETE FROM clearings WHERE (workspace_id, kind, name, id) = (:workspace_id, :kind, :name, :id);
