-- name: timers
-- Not a cron's ticks, which follow the live version, nor those of a deleted datastore.
SELECT count(*) FROM (
    SELECT 1 FROM schedules
    WHERE function_id = :function_id AND status IN ('pending', 'waiting')
      AND workspace_id = :workspace_id
      AND datastore <> '(crons)' AND datastore NOT IN (
          SELECT name FROM clearings WHERE workspace_id = :workspace_id AND kind = 'datastore')
    LIMIT :limit
) AS counted;

-- name: requests
SELECT count(*) FROM (
    SELECT 1 FROM approvals
    WHERE workspace_id = :workspace_id AND status = 'pending' AND function_id = :function_id
    LIMIT :limit
) AS counted;

-- name: deliveries
-- By type, the events past the webhook's position. Under the empty type, its pending deliveries.
-- It is one statement because a delivery worker turns the first into the second at any time.
SELECT type, count(*) FROM (
    SELECT type FROM events
    WHERE workspace_id = :workspace_id AND datastore = :datastore AND sequence > (
        SELECT position FROM webhooks WHERE workspace_id = :workspace_id AND name = :name)
    ORDER BY sequence LIMIT :limit
) AS unread
GROUP BY type
UNION ALL
SELECT '', count(*) FROM (
    SELECT 1 FROM deliveries
    WHERE (workspace_id, webhook_id, status) = (:workspace_id, :id, 'pending') LIMIT :limit
) AS begun;
