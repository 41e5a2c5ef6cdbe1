-- name: standing
SELECT w.id, w.search_quota_per_day, coalesce(c.searches, 0)
FROM ROWS(:ids; id TEXT) AS given
CROSS JOIN workspaces w
LEFT JOIN search_counts c ON c.workspace_id = w.id AND c.day = :day
WHERE w.id = given.id;

-- name: put_counts
INSERT INTO search_counts (workspace_id, day, searches)
SELECT * FROM ROWS(:rows; workspace_id TEXT, day BIGINT, searches BIGINT) AS given
WHERE true
ON CONFLICT (workspace_id) DO UPDATE SET day = excluded.day, searches = excluded.searches;
