-- name: load
SELECT given.place, NULL, 1, NULL, NULL, NULL
FROM ROWS(:backlogs; place INTEGER, workspace_id TEXT, person TEXT, most BIGINT) AS given
WHERE given.most < CASE given.person
    WHEN '' THEN (
        SELECT coalesce(sum(pending), 0) FROM schedule_counts
        WHERE workspace_id = given.workspace_id)
    ELSE (
        SELECT count(*) FROM schedules
        WHERE workspace_id = given.workspace_id AND person = given.person
          AND status <> 'failed') END;

-- name: check
SELECT 1
FROM ROWS(:backlogs; workspace_id TEXT, person TEXT, most BIGINT, is_over BOOLEAN) AS given
WHERE given.is_over <> (given.most < CASE given.person
    WHEN '' THEN (
        SELECT coalesce(sum(pending), 0) FROM schedule_counts
        WHERE workspace_id = given.workspace_id)
    ELSE (
        SELECT count(*) FROM schedules
        WHERE workspace_id = given.workspace_id AND person = given.person
          AND status <> 'failed') END);
