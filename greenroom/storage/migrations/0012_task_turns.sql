-- Workspaces take turns at memory tasks, so the next task is sought in one workspace at a time.
CREATE INDEX task_queue_by_turn ON task_queue (needs_model, workspace_id, due_at)
    WHERE due_at IS NOT NULL;
DROP INDEX task_queue_by_time;
