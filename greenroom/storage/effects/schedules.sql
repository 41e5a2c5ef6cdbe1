-- The schedules of a deleted datastore or function stay until they are cleared, and are passed over.

-- name: put
INSERT INTO schedules (workspace_id, datastore, key, id, revision, status, person, function_id,
                       is_unlinked, arguments, at, attempts, last_error, chain)
SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, key TEXT, id TEXT, revision BIGINT,
                   status TEXT, person TEXT, function_id TEXT, is_unlinked BOOLEAN, arguments TEXT,
                   at BIGINT, attempts INTEGER, last_error TEXT, chain BIGINT) AS given
WHERE true
ON CONFLICT (workspace_id, datastore, key) DO UPDATE
SET id = excluded.id, revision = excluded.revision, status = excluded.status,
    person = excluded.person, is_unlinked = excluded.is_unlinked,
    function_id = excluded.function_id, arguments = excluded.arguments, at = excluded.at,
    attempts = excluded.attempts, last_error = excluded.last_error, chain = excluded.chain;

-- name: insert_new
-- For an import. It returns the keys that were new.
INSERT INTO schedules (workspace_id, datastore, key, id, revision, status, person, function_id,
                       is_unlinked, arguments, at, attempts, last_error, chain)
SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, key TEXT, id TEXT, revision BIGINT,
                   status TEXT, person TEXT, function_id TEXT, is_unlinked BOOLEAN, arguments TEXT,
                   at BIGINT, attempts INTEGER, last_error TEXT, chain BIGINT) AS given
WHERE true
ON CONFLICT DO NOTHING
RETURNING workspace_id, datastore, key;

-- name: delete
DELETE FROM schedules
WHERE (workspace_id, datastore, key) IN (
    SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, key TEXT) AS given
);

-- name: add_to_counts
INSERT INTO schedule_counts (workspace_id, datastore, pending)
SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, added BIGINT) AS given
WHERE true
ON CONFLICT (workspace_id, datastore) DO UPDATE
SET pending = schedule_counts.pending + excluded.pending;

-- name: first_due
-- The workspaces of the oldest that are due, with how many of them each has.
SELECT workspace_id, count(*) FROM (
    SELECT workspace_id, at FROM schedules WHERE status = 'pending' AND at <= :now
    ORDER BY at LIMIT :most
) AS due
GROUP BY workspace_id ORDER BY min(at), workspace_id;

-- name: workspaces_with_due
SELECT id FROM (
    SELECT w.id, (
        SELECT at FROM schedules WHERE workspace_id = w.id AND status = 'pending'
        ORDER BY at, id LIMIT 1) AS at
    FROM workspaces w
) AS firsts
WHERE at <= :now ORDER BY at, id;

-- name: due
-- A `Timer` each, oldest first, as far as their arguments fit in :most_chars. The first always does.
SELECT datastore, key, function, id, revision, status, person, function_id, is_unlinked, arguments,
       at, attempts, last_error, chain
FROM (
    SELECT *, sum(length(arguments)) OVER (ORDER BY at, id) - length(arguments) AS chars_before
    FROM (
        SELECT s.*, (
            SELECT name FROM functions f
            WHERE (f.workspace_id, f.id) = (s.workspace_id, s.function_id)) AS function
        FROM schedules s
        WHERE workspace_id = :workspace_id AND status = 'pending' AND at <= :now
          AND function_id NOT IN (SELECT id FROM ROWS(:busy; id TEXT) AS busy)
          AND (SELECT 1 FROM functions f
               WHERE (f.workspace_id, f.id) = (s.workspace_id, s.function_id)) = 1
          AND datastore NOT IN (
              SELECT name FROM clearings WHERE workspace_id = :workspace_id AND kind = 'datastore')
        ORDER BY at, id LIMIT :most
    ) AS due
) AS measured
WHERE chars_before < :most_chars
ORDER BY at, id;

-- name: find
-- A `Timer` each. A status is spelt out for the sake of the partial indexes.
SELECT datastore, key, (
           SELECT name FROM functions f
           WHERE (f.workspace_id, f.id) = (s.workspace_id, s.function_id)) AS function,
       id, revision, status, person, function_id, is_unlinked, arguments, at, attempts, last_error,
       chain
FROM schedules s
WHERE workspace_id = :workspace_id
  AND id = :id -- optional
  AND status = 'pending' AND :pending -- optional
  AND status = 'failed' AND :failed -- optional
  AND function_id = :function_id AND status = :status -- optional
  AND (at, id) > (:after_at, :after_id) -- optional
  AND (SELECT 1 FROM functions f WHERE (f.workspace_id, f.id) = (s.workspace_id, s.function_id)) = 1
  AND datastore NOT IN (
      SELECT name FROM clearings WHERE workspace_id = :workspace_id AND kind = 'datastore')
ORDER BY at, id LIMIT :limit;

-- name: earliest
SELECT at FROM schedules WHERE status = 'pending' ORDER BY at LIMIT 1;

-- name: backlog
SELECT (SELECT CAST(coalesce(sum(pending), 0) AS BIGINT) FROM schedule_counts), count(*), min(at)
FROM (
    SELECT at FROM schedules WHERE status = 'pending' AND at <= :now ORDER BY at LIMIT :most
) AS due;

-- name: of_function
-- This and the next select what is to be removed.
SELECT workspace_id, datastore, key, id, revision, status, person, function_id FROM schedules
WHERE function_id = :function_id AND workspace_id = :workspace_id
ORDER BY status, at, id LIMIT :most;

-- name: failed_before
SELECT s.workspace_id, datastore, key, s.id, revision, status, person, function_id
FROM workspaces w CROSS JOIN schedules s
WHERE s.workspace_id = w.id AND status = 'failed' AND at < :before
LIMIT :most;
