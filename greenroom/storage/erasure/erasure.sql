-- name: mark
INSERT INTO erasures (workspace_id, person_fingerprint, erased_at_us, counts)
VALUES (:workspace_id, :person_fingerprint, :erased_at_us, :counts)
ON CONFLICT (workspace_id, person_fingerprint) DO UPDATE
SET erased_at_us = excluded.erased_at_us, counts = excluded.counts;

-- name: counts
SELECT counts FROM erasures
WHERE workspace_id = :workspace_id AND person_fingerprint = :person_fingerprint;

-- name: datastores
-- Those in which the person has records or index entries, deleted ones too.
SELECT name, is_live FROM (
    SELECT name, true AS is_live FROM datastores WHERE workspace_id = :workspace_id
    UNION ALL
    SELECT name, false FROM clearings WHERE workspace_id = :workspace_id AND kind = 'datastore'
) AS d
WHERE (
    SELECT 1 FROM records
    WHERE workspace_id = :workspace_id AND datastore = d.name AND owner = :person LIMIT 1) = 1
  OR (
    SELECT 1 FROM index_entries
    WHERE workspace_id = :workspace_id AND datastore = d.name AND holder = :holder AND holder <> ''
    LIMIT 1) = 1;

-- name: rewind_builds
-- One that stands at a record of the person's holds their id, and begins again. So does the
-- clearing of a dropped index that stands at an entry of theirs.
UPDATE indexes SET after_owner = '', after_key = ''
WHERE workspace_id = :workspace_id AND after_owner IN (:person, :holder);

-- name: schedule_datastores
SELECT DISTINCT datastore FROM schedules WHERE workspace_id = :workspace_id AND person = :person;

-- Each of the rest is a `Removal`.

-- name: schedule_links
-- A schedule is shared data, and only loses its link to the person.
UPDATE schedules SET person = NULL, is_unlinked = true, revision = revision + 1
WHERE (workspace_id, datastore, key) IN (
    SELECT workspace_id, datastore, key FROM schedules
    WHERE workspace_id = :workspace_id AND person = :person AND datastore = :datastore LIMIT :most
)
RETURNING datastore;

-- name: keys
UPDATE keys SET revoked_at = :now
WHERE revoked_at IS NULL AND id IN (
    SELECT id FROM keys
    WHERE workspace_id = :workspace_id AND person = :person AND revoked_at IS NULL
      AND id > :id -- optional
    ORDER BY id LIMIT :most
)
RETURNING id;

-- name: tokens
DELETE FROM subject_tokens
WHERE (workspace_id, person, secret_hash) IN (
    SELECT workspace_id, person, secret_hash FROM subject_tokens
    WHERE workspace_id = :workspace_id AND person = :person
      AND secret_hash > :secret_hash -- optional
    ORDER BY secret_hash LIMIT :most
)
RETURNING secret_hash;

-- name: approvals
DELETE FROM approvals
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM approvals
    WHERE workspace_id = :workspace_id AND person = :person
      AND id > :id -- optional
    ORDER BY id LIMIT :most
)
RETURNING id;

-- name: idempotent_answers
DELETE FROM receipts
WHERE (workspace_id, person, key_id, key) IN (
    SELECT workspace_id, person, key_id, key FROM receipts
    WHERE workspace_id = :workspace_id AND person = :person
      AND (key_id, key) > (:key_id, :key) -- optional
    ORDER BY key_id, key LIMIT :most
)
RETURNING key_id, key;

-- name: journal
DELETE FROM journal
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM journal
    WHERE person = :person AND workspace_id = :workspace_id
      AND (status, at) >= (:status, :at) -- optional
    ORDER BY status, at LIMIT :most
)
RETURNING status, at;

-- name: watched_writes
DELETE FROM watched_writes
WHERE (workspace_id, watch_id, round, scope, key) IN (
    SELECT workspace_id, watch_id, round, scope, key FROM watched_writes
    WHERE workspace_id = :workspace_id AND kind = 'datastore' AND scope = :person LIMIT :most
)
RETURNING workspace_id;

-- name: records
DELETE FROM records
WHERE (workspace_id, datastore, owner, key) IN (
    SELECT workspace_id, datastore, owner, key FROM records
    WHERE workspace_id = :workspace_id AND datastore = :datastore AND owner = :person
      AND key > :key -- optional
    ORDER BY key LIMIT :most
)
RETURNING key;

-- name: index_entries
DELETE FROM index_entries
WHERE (workspace_id, datastore, number, holder, entry, key_at) IN (
    SELECT workspace_id, datastore, number, holder, entry, key_at FROM index_entries
    WHERE workspace_id = :workspace_id AND datastore = :datastore AND holder = :holder
      AND holder <> ''
      AND (number, entry) >= (:number, :entry) -- optional
    ORDER BY number, entry LIMIT :most
)
RETURNING number, entry;

-- name: queued_tasks
DELETE FROM task_queue
WHERE (workspace_id, task_id) IN (
    SELECT workspace_id, task_id FROM task_queue
    WHERE (workspace_id, memory_type, subject_id) = (:workspace_id, 'user', :person)
      AND subject_id <> ''
      AND place > :place -- optional
    ORDER BY place LIMIT :most
)
RETURNING place;

-- name: tasks
DELETE FROM tasks
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM tasks
    WHERE (workspace_id, memory_type, subject_id) = (:workspace_id, 'user', :person)
      AND subject_id <> ''
      AND id > :id -- optional
    ORDER BY id LIMIT :most
)
RETURNING id;

-- name: memories
DELETE FROM memories
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM memories
    WHERE (workspace_id, memory_type, subject_id) = (:workspace_id, 'user', :person)
      AND subject_id <> ''
      AND id > :id -- optional
    ORDER BY id LIMIT :most
)
RETURNING id;

-- name: memory_versions
-- Its index has no more than the person to go on from.
DELETE FROM memory_versions
WHERE (workspace_id, memory_id, version) IN (
    SELECT workspace_id, memory_id, version FROM memory_versions
    WHERE workspace_id = :workspace_id AND person = :person LIMIT :most
)
RETURNING person;
