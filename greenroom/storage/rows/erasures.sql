-- name: load
SELECT given.place, NULL, e.erased_at_us, NULL, NULL, NULL
FROM ROWS(:erasures; place INTEGER, workspace_id TEXT, person_fingerprint TEXT) AS given
CROSS JOIN erasures e
WHERE (e.workspace_id, e.person_fingerprint) = (given.workspace_id, given.person_fingerprint);

-- name: check
SELECT 1
FROM ROWS(:erasures; workspace_id TEXT, person_fingerprint TEXT, erased_at_us BIGINT) AS given
WHERE coalesce(given.erased_at_us, -1) <> coalesce((
    SELECT e.erased_at_us FROM erasures e
    WHERE (e.workspace_id, e.person_fingerprint)
        = (given.workspace_id, given.person_fingerprint)), -1);
