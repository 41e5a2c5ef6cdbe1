-- name: check
-- Selects a `Verdict`. Each row gives what a wave took a stored thing to be, null for absent. What
-- it read from a datastore at a revision that still stands is true, and is not looked up. What a
-- query found cannot be looked up, so a datastore that was searched must not have moved at all.
WITH moved AS (
    SELECT given.name, given.is_searched
    FROM ROWS(:revisions; workspace_id TEXT, name TEXT, revision TEXT, is_searched BOOLEAN) AS given
    WHERE coalesce(given.revision, 'absent') <> coalesce((
        SELECT d.revision FROM datastores d
        WHERE (d.workspace_id, d.name) = (given.workspace_id, given.name)), 'absent')
)
SELECT CASE WHEN EXISTS (
    SELECT 1 FROM moved WHERE is_searched
    UNION ALL
    SELECT 1
    FROM ROWS(:records; workspace_id TEXT, datastore TEXT, owner TEXT, key TEXT, etag TEXT,
              is_guess BOOLEAN) AS given
    WHERE CASE WHEN given.is_guess OR given.datastore IN (SELECT name FROM moved) THEN
        coalesce(given.etag, '') <> coalesce((
            SELECT '"' || r.id || '.' || r.revision || '"' FROM records r
            WHERE (r.workspace_id, r.datastore, r.owner, r.key)
                = (given.workspace_id, given.datastore, given.owner, given.key)), '') END
    UNION ALL
    SELECT 1
    FROM ROWS(:counters; workspace_id TEXT, datastore TEXT, name TEXT, last BIGINT,
              is_guess BOOLEAN) AS given
    WHERE CASE WHEN given.is_guess OR given.datastore IN (SELECT name FROM moved) THEN
        coalesce(given.last, -1) <> coalesce((
            SELECT c.value FROM counters c
            WHERE (c.workspace_id, c.datastore, c.name)
                = (given.workspace_id, given.datastore, given.name)), -1) END
    UNION ALL
    SELECT 1
    FROM ROWS(:answers; workspace_id TEXT, key_id TEXT, person TEXT, key TEXT,
              expires_at BIGINT) AS given
    WHERE coalesce(given.expires_at, -1) <> coalesce((
        SELECT r.expires_at FROM receipts r
        WHERE (r.workspace_id, r.person, r.key_id, r.key)
            = (given.workspace_id, given.person, given.key_id, given.key)), -1)
    UNION ALL
    SELECT 1
    FROM ROWS(:approvals; workspace_id TEXT, kind TEXT, name TEXT, above TEXT, state TEXT) AS given
    WHERE coalesce(given.state, '') <> coalesce(CASE given.kind
        WHEN 'request' THEN (
            SELECT CAST(a.revision AS TEXT) FROM approvals a
            WHERE (a.workspace_id, a.id) = (given.workspace_id, given.name))
        WHEN 'pending' THEN (
            SELECT min(a.id) FROM approvals a
            WHERE (a.workspace_id, a.fingerprint, a.status)
                = (given.workspace_id, given.name, 'pending')
              AND a.id > given.above)
        ELSE (
            SELECT CAST(count(*) AS TEXT) FROM approvals a
            WHERE (a.workspace_id, a.status) = (given.workspace_id, 'pending')
              AND given.name IN ('', a.person)) END, '')
    UNION ALL
    SELECT 1
    FROM ROWS(:definitions; workspace_id TEXT, kind TEXT, name TEXT, stamp TEXT) AS given
    WHERE coalesce(given.stamp, '') <> coalesce(CASE given.kind
        WHEN 'function' THEN (
            SELECT f.stamp FROM functions f
            WHERE (f.workspace_id, f.name) = (given.workspace_id, given.name))
        ELSE (
            SELECT d.stamp FROM datastores d
            WHERE (d.workspace_id, d.name) = (given.workspace_id, given.name)) END, '')
    UNION ALL
    SELECT 1
    FROM ROWS(:erasures; workspace_id TEXT, person_fingerprint TEXT, erased_at_us BIGINT) AS given
    WHERE coalesce(given.erased_at_us, -1) <> coalesce((
        SELECT e.erased_at_us FROM erasures e
        WHERE (e.workspace_id, e.person_fingerprint)
            = (given.workspace_id, given.person_fingerprint)), -1)
    UNION ALL
    -- Always looked up, since those of crons have no datastore whose revision would vouch for them.
    SELECT 1
    FROM ROWS(:schedules; workspace_id TEXT, datastore TEXT, key TEXT, stamp TEXT) AS given
    WHERE coalesce(given.stamp, '') <> coalesce((
        SELECT s.id || '.' || s.revision FROM schedules s
        WHERE (s.workspace_id, s.datastore, s.key)
            = (given.workspace_id, given.datastore, given.key)), '')
    UNION ALL
    SELECT 1
    FROM ROWS(:backlogs; workspace_id TEXT, person TEXT, most BIGINT, is_over BOOLEAN) AS given
    WHERE given.is_over <> (given.most < CASE given.person
        WHEN '' THEN (
            SELECT coalesce(sum(pending), 0) FROM schedule_counts
            WHERE workspace_id = given.workspace_id)
        ELSE (
            SELECT count(*) FROM schedules
            WHERE workspace_id = given.workspace_id AND person = given.person
              AND status <> 'failed') END)
) THEN -1 - has_moved ELSE has_moved END
FROM (SELECT CASE WHEN EXISTS (SELECT 1 FROM moved) THEN 1 ELSE 0 END AS has_moved) AS revisions;

-- name: replace_revisions
UPDATE datastores SET revision = given.revision
FROM ROWS(:rows; workspace_id TEXT, name TEXT, revision TEXT) AS given
WHERE (datastores.workspace_id, datastores.name) = (given.workspace_id, given.name);

-- name: put_records
INSERT INTO records (workspace_id, datastore, owner, key, id, revision, data, created_at, updated_at)
SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, owner TEXT, key TEXT, id TEXT,
                   revision BIGINT, data TEXT, created_at BIGINT, updated_at BIGINT) AS given
WHERE true
ON CONFLICT (workspace_id, datastore, owner, key) DO UPDATE
SET id = excluded.id, revision = excluded.revision, data = excluded.data,
    created_at = excluded.created_at, updated_at = excluded.updated_at;

-- name: delete_records
DELETE FROM records
WHERE (workspace_id, datastore, owner, key) IN (
    SELECT * FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, owner TEXT, key TEXT) AS given
);

-- name: put_counters
INSERT INTO counters (workspace_id, datastore, name, value, written_by)
SELECT *, SCHEMA_VERSION
FROM ROWS(:rows; workspace_id TEXT, datastore TEXT, name TEXT, value BIGINT) AS given
WHERE true
ON CONFLICT (workspace_id, datastore, name) DO UPDATE SET value = excluded.value;
