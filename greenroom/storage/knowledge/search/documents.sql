-- name: last_serial
SELECT serial FROM searchables WHERE workspace_id = :workspace_id ORDER BY serial DESC LIMIT 1;

-- name: changes
SELECT id, serial, document, model, vector FROM searchables
WHERE workspace_id = :workspace_id AND serial > :after
ORDER BY serial LIMIT :limit;

-- name: documents
-- Subqueries, since PostgreSQL plans a join on a small table as a scan of the workspace.
SELECT (SELECT serial FROM searchables WHERE workspace_id = :workspace_id AND id = given.id),
       (SELECT document FROM searchables WHERE workspace_id = :workspace_id AND id = given.id)
FROM ROWS(:ids; id TEXT) AS given;

-- name: put
INSERT INTO searchables (workspace_id, id, serial, document, model, vector)
SELECT * FROM ROWS(:rows; workspace_id TEXT, id TEXT, serial BIGINT, document TEXT, model TEXT,
                   vector TEXT) AS given
WHERE true
ON CONFLICT (workspace_id, id) DO UPDATE
SET serial = excluded.serial, removed_at = NULL, document = excluded.document,
    model = excluded.model, vector = excluded.vector;

-- name: remove
INSERT INTO searchables (workspace_id, id, serial, removed_at)
SELECT * FROM ROWS(:rows; workspace_id TEXT, id TEXT, serial BIGINT, removed_at BIGINT) AS given
WHERE true
ON CONFLICT (workspace_id, id) DO UPDATE
SET serial = excluded.serial, removed_at = excluded.removed_at, document = NULL, model = NULL,
    vector = NULL;

-- name: sweep_tombstones
DELETE FROM searchables
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM searchables
    WHERE workspace_id = :workspace_id AND removed_at < :before
    ORDER BY removed_at LIMIT :most
);
