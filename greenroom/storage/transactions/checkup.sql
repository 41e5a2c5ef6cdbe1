-- name: versions
-- It uses only columns that every release has, since `greenroom check` migrates nothing.
SELECT v.workspace_id, v.function_id, v.version, w.name AS workspace, f.name, f.live_version,
       v.definition
FROM function_versions v
JOIN functions f ON (f.workspace_id, f.id) = (v.workspace_id, v.function_id)
JOIN workspaces w ON w.id = v.workspace_id
WHERE (v.workspace_id, v.function_id, v.version) > (:workspace_id, :function_id, :version)
ORDER BY v.workspace_id, v.function_id, v.version LIMIT :limit;
