-- CROSS JOIN tells SQLite to start from the given keys.

-- name: load
SELECT given.place, r.id, r.revision, r.data, r.created_at, r.updated_at
FROM ROWS(:records; place INTEGER, workspace_id TEXT, datastore TEXT, owner TEXT, key TEXT) AS given
CROSS JOIN records r
WHERE (r.workspace_id, r.datastore, r.owner, r.key)
    = (given.workspace_id, given.datastore, given.owner, given.key)
UNION ALL
SELECT given.place, NULL, c.value, NULL, NULL, NULL
FROM ROWS(:counters; place INTEGER, workspace_id TEXT, datastore TEXT, name TEXT) AS given
CROSS JOIN counters c
WHERE (c.workspace_id, c.datastore, c.name) = (given.workspace_id, given.datastore, given.name)
UNION ALL
SELECT given.place, r.request_fingerprint, r.expires_at, r.answer, NULL, NULL
FROM ROWS(:answers; place INTEGER, workspace_id TEXT, key_id TEXT, person TEXT, key TEXT) AS given
CROSS JOIN receipts r
WHERE (r.workspace_id, r.person, r.key_id, r.key)
    = (given.workspace_id, given.person, given.key_id, given.key)
UNION ALL
SELECT given.place, a.status, a.revision, a.content, NULL, NULL
FROM ROWS(:approvals; place INTEGER, workspace_id TEXT, kind TEXT, name TEXT, above TEXT) AS given
CROSS JOIN approvals a
WHERE given.kind = 'request' AND (a.workspace_id, a.id) = (given.workspace_id, given.name)
UNION ALL
SELECT given.place, CASE
    WHEN given.kind = 'pending' THEN (
        SELECT min(a.id) FROM approvals a
        WHERE (a.workspace_id, a.fingerprint, a.status) = (given.workspace_id, given.name, 'pending')
          AND a.id > given.above)
    ELSE (
        SELECT CAST(count(*) AS TEXT) FROM approvals a
        WHERE (a.workspace_id, a.status) = (given.workspace_id, 'pending')
          AND given.name IN ('', a.person)) END, NULL, NULL, NULL, NULL
FROM ROWS(:approvals; place INTEGER, workspace_id TEXT, kind TEXT, name TEXT, above TEXT) AS given
WHERE given.kind <> 'request'
UNION ALL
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
FROM ROWS(:definitions; place INTEGER, workspace_id TEXT, kind TEXT, name TEXT) AS given
UNION ALL
SELECT given.place, d.revision, NULL, NULL, NULL, NULL
FROM ROWS(:revisions; place INTEGER, workspace_id TEXT, name TEXT) AS given
CROSS JOIN datastores d
WHERE (d.workspace_id, d.name) = (given.workspace_id, given.name)
UNION ALL
SELECT given.place, s.id || ' ' || s.status || ' ' || s.function_id, s.revision, s.person, NULL, NULL
FROM ROWS(:schedules; place INTEGER, workspace_id TEXT, datastore TEXT, key TEXT) AS given
CROSS JOIN schedules s
WHERE (s.workspace_id, s.datastore, s.key) = (given.workspace_id, given.datastore, given.key)
UNION ALL
SELECT given.place, NULL, 1, NULL, NULL, NULL
FROM ROWS(:backlogs; place INTEGER, workspace_id TEXT, person TEXT, most BIGINT) AS given
WHERE given.most < CASE given.person
    WHEN '' THEN (
        SELECT coalesce(sum(pending), 0) FROM schedule_counts
        WHERE workspace_id = given.workspace_id)
    ELSE (
        SELECT count(*) FROM schedules
        WHERE workspace_id = given.workspace_id AND person = given.person
          AND status <> 'failed') END
UNION ALL
SELECT given.place, NULL, e.erased_at_us, NULL, NULL, NULL
FROM ROWS(:erasures; place INTEGER, workspace_id TEXT, person_fingerprint TEXT) AS given
CROSS JOIN erasures e
WHERE (e.workspace_id, e.person_fingerprint) = (given.workspace_id, given.person_fingerprint);
