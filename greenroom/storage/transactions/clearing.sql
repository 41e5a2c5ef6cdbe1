-- What goes with a deleted datastore. Each is a `Removal`, and is listed in `CLEARED`.

-- name: schedule_counts
DELETE FROM schedule_counts
WHERE (workspace_id, datastore) IN (
    SELECT workspace_id, datastore FROM schedule_counts
    WHERE workspace_id = :workspace_id AND datastore = :datastore LIMIT :most
)
RETURNING datastore;

-- name: schedules
DELETE FROM schedules
WHERE (workspace_id, datastore, key) IN (
    SELECT workspace_id, datastore, key FROM schedules
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND key > :key -- optional
    ORDER BY key LIMIT :most
)
RETURNING key;

-- name: approvals
-- None is pending, since no live version writes the datastore.
DELETE FROM approvals
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM approvals
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND id > :id -- optional
    ORDER BY id LIMIT :most
)
RETURNING id;

-- name: records
DELETE FROM records
WHERE (workspace_id, datastore, owner, key) IN (
    SELECT workspace_id, datastore, owner, key FROM records
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND (owner, key) > (:owner, :key) -- optional
    ORDER BY owner, key LIMIT :most
)
RETURNING owner, key;

-- name: history
DELETE FROM history
WHERE (workspace_id, datastore, key, number) IN (
    SELECT workspace_id, datastore, key, number FROM history
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND (key, number) > (:key, :number) -- optional
    ORDER BY key, number LIMIT :most
)
RETURNING key, number;

-- name: index_entries
DELETE FROM index_entries
WHERE (workspace_id, datastore, number, holder, entry, key_at) IN (
    SELECT workspace_id, datastore, number, holder, entry, key_at FROM index_entries
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND (number, holder, entry) >= (:number, :holder, :entry) -- optional
    ORDER BY number, holder, entry LIMIT :most
)
RETURNING number, holder, entry;

-- name: counters
-- The counter without a name numbers the events, and stays. A later datastore of this name goes on
-- from it, so a reader's bookmark never comes to stand for an event that the reader has not seen.
DELETE FROM counters
WHERE (workspace_id, datastore, name) IN (
    SELECT workspace_id, datastore, name FROM counters
    WHERE workspace_id = :workspace_id AND datastore = :datastore AND name > ''
      AND name > :name -- optional
    ORDER BY name LIMIT :most
)
RETURNING name;

-- name: events
DELETE FROM events
WHERE (workspace_id, datastore, sequence) IN (
    SELECT workspace_id, datastore, sequence FROM events
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND sequence > :sequence -- optional
    ORDER BY sequence LIMIT :most
)
RETURNING sequence;

-- name: deliveries
DELETE FROM deliveries
WHERE (workspace_id, datastore, sequence, webhook_id) IN (
    SELECT workspace_id, datastore, sequence, webhook_id FROM deliveries
    WHERE workspace_id = :workspace_id AND datastore = :datastore
      AND (sequence, webhook_id) > (:sequence, :webhook_id) -- optional
    ORDER BY sequence, webhook_id LIMIT :most
)
RETURNING sequence, webhook_id;
