-- name: load
SELECT given.place, NULL, c.value, NULL, NULL, NULL
FROM ROWS(:counters; place INTEGER, workspace_id TEXT, datastore TEXT, name TEXT) AS given
CROSS JOIN counters c
WHERE (c.workspace_id, c.datastore, c.name) = (given.workspace_id, given.datastore, given.name);

-- name: check
SELECT 1
FROM ROWS(:counters; workspace_id TEXT, datastore TEXT, name TEXT, last BIGINT,
          is_guess BOOLEAN) AS given
WHERE CASE WHEN given.is_guess OR given.datastore IN (SELECT name FROM moved) THEN
    coalesce(given.last, -1) <> coalesce((
        SELECT c.value FROM counters c
        WHERE (c.workspace_id, c.datastore, c.name)
            = (given.workspace_id, given.datastore, given.name)), -1) END;

-- name: put
INSERT INTO counters (workspace_id, datastore, name, value, written_by)
SELECT *, SCHEMA_VERSION
FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, name TEXT, value BIGINT) AS given
WHERE true
ON CONFLICT (workspace_id, datastore, name) DO UPDATE SET value = excluded.value;

-- name: clear
-- The counter without a name numbers the events, and stays. A later datastore of this name goes on
-- from it, so a reader's bookmark never comes to stand for an event that the reader has not seen.
DELETE FROM counters
WHERE (workspace_id, datastore, name) IN (
    SELECT workspace_id, datastore, name FROM counters
    WHERE workspace_id = :workspace_id AND datastore = :datastore AND name > ''
      AND name > :name -- optional
    ORDER BY name LIMIT :most
)
RETURNING name;

-- name: export
-- Not the one that numbers events.
SELECT datastore, name, value FROM counters
WHERE workspace_id = :workspace_id AND datastore = :datastore AND name > ''
  AND name > :name -- optional
ORDER BY name LIMIT :limit;

-- name: insert_new
INSERT INTO counters (workspace_id, datastore, name, value, written_by)
SELECT *, SCHEMA_VERSION
FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, name TEXT, value BIGINT) AS given
WHERE true
ON CONFLICT DO NOTHING
RETURNING workspace_id, datastore, name;
