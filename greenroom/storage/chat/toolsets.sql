-- name: find
SELECT document AS members_json
FROM presets
WHERE workspace_id = :workspace_id AND kind = :kind
  AND name = :name -- optional
  AND name > :after -- optional
ORDER BY name LIMIT :limit;

-- name: put
INSERT INTO presets (workspace_id, kind, name, document)
VALUES (:workspace_id, :kind, :name, :document)
ON CONFLICT (workspace_id, kind, name) DO UPDATE SET document = excluded.document;

-- name: delete
DELETE FROM presets WHERE workspace_id = :workspace_id AND kind = :kind AND name = :name;
