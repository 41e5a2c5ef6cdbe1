-- name: insert
INSERT INTO files (workspace_id, id, filename, size_bytes, sha256, created_at, content)
VALUES (:workspace_id, :id, :filename, :size_bytes, :sha256, :created_at, :content);

-- name: find
SELECT id, filename, size_bytes, sha256, created_at
FROM files
WHERE workspace_id = :workspace_id
  AND id = :id -- optional
  AND id > :after -- optional
ORDER BY id LIMIT :limit;

-- name: content
SELECT content FROM files WHERE workspace_id = :workspace_id AND id = :id;

-- name: delete
DELETE FROM files WHERE workspace_id = :workspace_id AND id = :id RETURNING id;
