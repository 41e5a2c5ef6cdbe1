-- name: load
SELECT given.place,
       CASE given.kind
           WHEN 'function' THEN (
               SELECT stamp FROM functions f
               WHERE f.workspace_id = given.workspace_id AND f.name = given.name)
           ELSE (
               SELECT stamp FROM datastores d
               WHERE d.workspace_id = given.workspace_id AND d.name = given.name)
       END,
       NULL, NULL, NULL, NULL
FROM ROWS(:definitions; place INTEGER, workspace_id TEXT, kind TEXT, name TEXT) AS given;

-- name: check
SELECT 1
FROM ROWS(:definitions; workspace_id TEXT, kind TEXT, name TEXT, stamp TEXT) AS given
WHERE coalesce(given.stamp, '') <> coalesce(CASE given.kind
    WHEN 'function' THEN (
        SELECT f.stamp FROM functions f
        WHERE (f.workspace_id, f.name) = (given.workspace_id, given.name))
    ELSE (
        SELECT d.stamp FROM datastores d
        WHERE (d.workspace_id, d.name) = (given.workspace_id, given.name)) END, '');
