-- name: load
SELECT given.place, d.revision, NULL, NULL, NULL, NULL
FROM ROWS(:revisions; place INTEGER, workspace_id TEXT, name TEXT) AS given
CROSS JOIN datastores d
WHERE (d.workspace_id, d.name) = (given.workspace_id, given.name);

-- name: check
-- What a query found cannot be looked up, so a datastore that was searched must not have moved.
SELECT 1 FROM moved WHERE is_searched;

-- name: replace
UPDATE datastores SET revision = given.revision
FROM ROWS(:rows; workspace_id TEXT, name TEXT, revision TEXT) AS given
WHERE (datastores.workspace_id, datastores.name) = (given.workspace_id, given.name);
