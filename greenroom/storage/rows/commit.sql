-- name: check
-- Selects a `Verdict`. In the place of CHECKS come the `check` statements of all kinds of row. Each is
-- given what a wave took its rows to be, null for absent, and selects those that are otherwise. A row
-- that was read at a revision which still stands is true, and is not looked up.
WITH moved AS (
    SELECT given.name, given.is_searched
    FROM ROWS(:revisions; workspace_id TEXT, name TEXT, revision TEXT, is_searched BOOLEAN) AS given
    WHERE coalesce(given.revision, 'absent') <> coalesce((
        SELECT d.revision FROM datastores d
        WHERE (d.workspace_id, d.name) = (given.workspace_id, given.name)), 'absent')
)
SELECT CASE WHEN EXISTS (
    CHECKS
) THEN -1 - has_moved ELSE has_moved END
FROM (SELECT CASE WHEN EXISTS (SELECT 1 FROM moved) THEN 1 ELSE 0 END AS has_moved) AS revisions;
