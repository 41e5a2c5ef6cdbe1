-- name: insert
INSERT INTO tasks (workspace_id, id, memory_type, subject_id, author_agent, status, memory_ids,
                   idempotency_fingerprint, request_fingerprint, created_at, written_by)
VALUES (:workspace_id, :task_id, :memory_type, :subject_id, :author_agent, 'queued', '[]',
        :idempotency_fingerprint, :request_fingerprint, :created_at, SCHEMA_VERSION);

-- name: enqueue
INSERT INTO task_queue (workspace_id, memory_type, subject_id, place, task_id, needs_model,
                        attempts, due_at, work)
VALUES (:workspace_id, :memory_type, :subject_id, :place, :task_id, :needs_model, 0, :due_at, :work);

-- name: backlog
SELECT count(*), coalesce(max(place), 0),
       (SELECT count(*) FROM task_queue WHERE workspace_id = :workspace_id)
FROM task_queue
WHERE (workspace_id, memory_type, subject_id) = (:workspace_id, :memory_type, :subject_id)
  AND subject_id <> '';

-- name: by_idempotency
SELECT id, status, created_at, request_fingerprint FROM tasks
WHERE workspace_id = :workspace_id AND idempotency_fingerprint = :idempotency_fingerprint;

-- name: find
SELECT workspace_id, id AS task_id, status, memory_ids AS memory_ids_json, error, created_at
FROM tasks
WHERE workspace_id = :workspace_id
  AND id = :id -- optional
  AND memory_type = :memory_type -- optional
  AND subject_id = :subject_id AND subject_id <> '' -- optional
  AND author_agent = :author_agent -- optional
  AND id < :before -- optional
ORDER BY id DESC LIMIT :limit;

-- name: due
-- In the first workspace past :after that has any, the task that has been due for longest.
SELECT workspace_id, task_id, memory_type, subject_id FROM task_queue
WHERE needs_model = :needs_model AND workspace_id > :after AND due_at <= :due_by
  AND task_id NOT IN (SELECT id FROM ROWS(:running; id TEXT) AS running)
  AND task_id <= :up_to -- optional
ORDER BY workspace_id, due_at LIMIT 1;

-- name: claim
UPDATE task_queue SET lease = :lease, due_at = :due_at, attempts = attempts + 1
WHERE workspace_id = :workspace_id AND task_id = :task_id AND due_at <= :now
RETURNING attempts, work;

-- name: postpone
UPDATE task_queue SET due_at = :due_at
WHERE workspace_id = :workspace_id AND task_id = :task_id AND lease = :lease
RETURNING 1;

-- name: put_back
UPDATE task_queue SET due_at = :due_at, attempts = :attempts
WHERE workspace_id = :workspace_id AND task_id = :task_id AND lease = :lease
RETURNING 1;

-- name: dequeue
DELETE FROM task_queue
WHERE workspace_id = :workspace_id AND task_id = :task_id AND lease = :lease
RETURNING place;

-- name: call_next
UPDATE task_queue SET due_at = :now
WHERE (workspace_id, memory_type, subject_id, place)
    = (:workspace_id, :memory_type, :subject_id, :place)
  AND subject_id <> '';

-- name: set_status
UPDATE tasks SET status = :status WHERE workspace_id = :workspace_id AND id = :task_id;

-- name: end
UPDATE tasks SET status = :status, memory_ids = :memory_ids, error = :error, expires_at = :expires_at
WHERE workspace_id = :workspace_id AND id = :task_id;

-- name: sweep
DELETE FROM tasks
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM tasks
    WHERE expires_at <= :now
      AND expires_at >= :expires_at -- optional
    ORDER BY expires_at LIMIT :most
)
RETURNING expires_at;
