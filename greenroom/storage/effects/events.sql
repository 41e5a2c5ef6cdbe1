-- name: read
-- No row if there is no such datastore, and one with only the newest sequence if no event follows.
SELECT coalesce(c.value, 0) AS newest,
       e.id, e.datastore, e.sequence, e.type, e.data, e.at, e.function, e.call_id
FROM datastores d
LEFT JOIN counters c ON (c.workspace_id, c.datastore, c.name) = (d.workspace_id, d.name, '')
LEFT JOIN (
    SELECT *, sum(length(data)) OVER (ORDER BY sequence) - length(data) AS size_before
    FROM (
        SELECT * FROM events
        WHERE workspace_id = :workspace_id AND datastore = :datastore AND sequence > :after
        ORDER BY sequence LIMIT :limit
    ) AS page
) AS e ON e.size_before < :most_size
WHERE d.workspace_id = :workspace_id AND d.name = :datastore
ORDER BY e.sequence;

-- name: pick
SELECT id, datastore, sequence, type, data, at, function, call_id
FROM (
    SELECT e.*, sum(length(e.data)) OVER (ORDER BY given.place) - length(e.data) AS size_before
    FROM ROWS(:rows; place INTEGER, workspace_id TEXT, datastore TEXT, sequence BIGINT) AS given
    CROSS JOIN events e
    WHERE (e.workspace_id, e.datastore, e.sequence)
        = (given.workspace_id, given.datastore, given.sequence)
) AS picked
WHERE size_before < :most_size;

-- name: heads
SELECT sequence, id, type, at FROM events
WHERE workspace_id = :workspace_id AND datastore = :datastore AND sequence > :after
ORDER BY sequence LIMIT :limit;

-- name: newest
SELECT d.workspace_id, d.name, coalesce((
    SELECT c.value FROM counters c
    WHERE (c.workspace_id, c.datastore, c.name) = (d.workspace_id, d.name, '')), 0)
FROM ROWS(:rows; workspace_id TEXT, name TEXT) AS given
CROSS JOIN datastores d
WHERE (d.workspace_id, d.name) = (given.workspace_id, given.name);

-- name: raise_newest
-- Returns no row if the datastore's sequence is already higher.
INSERT INTO counters (workspace_id, datastore, name, value, written_by)
VALUES (:workspace_id, :datastore, '', :newest, SCHEMA_VERSION)
ON CONFLICT (workspace_id, datastore, name) DO UPDATE SET value = excluded.value
WHERE counters.value <= excluded.value
RETURNING value;

-- name: expiring
-- The datastores whose oldest event is from before this time.
SELECT d.workspace_id, d.name FROM datastores d
WHERE :before > (
    SELECT e.at FROM events e WHERE (e.workspace_id, e.datastore) = (d.workspace_id, d.name)
    ORDER BY e.sequence LIMIT 1);

-- name: delete
DELETE FROM events
WHERE workspace_id = :workspace_id AND datastore = :datastore AND sequence BETWEEN :first AND :last;
