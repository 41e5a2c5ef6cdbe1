-- name: find
SELECT workspace_id, name, id, stamp, datastore, enabled, position, missed, failures,
       holder, leased_until, secret, old_secret, old_secret_until, created_at, updated_at, url,
       types AS types_json, nullif(paused_until, 0) AS paused_until, disabled_reason,
       sealed_headers
FROM webhooks
WHERE workspace_id = :workspace_id
  AND name = :name -- optional
  AND name > :after -- optional
  AND datastore = :datastore -- optional
ORDER BY name
LIMIT :limit -- optional
;

-- name: count
SELECT count(*) FROM webhooks WHERE workspace_id = :workspace_id;

-- name: put
INSERT INTO webhooks (workspace_id, name, id, stamp, datastore, enabled, position, missed, failures,
                      paused_until, holder, leased_until, secret, old_secret, old_secret_until,
                      created_at, updated_at, url, types, sealed_headers)
VALUES (:workspace_id, :name, :id, :stamp, :datastore, :enabled, :position, :missed, :failures,
        :paused_until, :holder, :leased_until, :secret, :old_secret, :old_secret_until,
        :created_at, :updated_at, :url, :types, :sealed_headers)
ON CONFLICT (workspace_id, name) DO UPDATE
SET stamp = excluded.stamp, enabled = excluded.enabled, position = excluded.position,
    missed = excluded.missed, failures = excluded.failures, paused_until = excluded.paused_until,
    secret = excluded.secret, old_secret = excluded.old_secret,
    old_secret_until = excluded.old_secret_until, updated_at = excluded.updated_at,
    url = excluded.url, types = excluded.types, sealed_headers = excluded.sealed_headers,
    disabled_reason = CASE WHEN NOT excluded.enabled THEN webhooks.disabled_reason END;

-- name: delete
DELETE FROM webhooks
WHERE workspace_id = :workspace_id
  AND name = :name -- optional
  AND datastore = :datastore -- optional
RETURNING name;

-- name: url_set_by
-- The member who last set a webhook's URL, in person or with a key of theirs. It is empty text for
-- anybody else, and there is no row if the audit's retention has removed the entry.
SELECT coalesce(a.member, k.member, '') FROM audit a LEFT JOIN keys k ON k.id = a.key_id
WHERE a.workspace_id = :workspace_id AND a.id = (
    SELECT max(id) FROM audit
    WHERE workspace_id = :workspace_id AND event IN ('webhook.created', 'webhook.updated')
      AND replace(detail, :name, '') <> detail
      AND (event = 'webhook.created' OR detail LIKE '%"fields":%"url"%'));

-- name: stop
UPDATE webhooks SET stamp = :stamp, enabled = FALSE, disabled_reason = :reason, updated_at = :now
WHERE workspace_id = :workspace_id AND name = :name;

-- name: due
-- Those that have work and no delivery worker, the one that was served longest ago first.
SELECT w.workspace_id, w.name, w.id FROM webhooks w
WHERE w.enabled AND w.paused_until <= :now AND w.leased_until <= :now AND (
    w.paused_until > 0  -- The pause is over, and a worker clears it.
    OR w.position < (
        SELECT c.value FROM counters c
        WHERE (c.workspace_id, c.datastore, c.name) = (w.workspace_id, w.datastore, ''))
    OR :now >= (
        SELECT d.next_attempt_at FROM deliveries d
        WHERE (d.workspace_id, d.webhook_id) = (w.workspace_id, w.id)
          AND d.next_attempt_at IS NOT NULL
        ORDER BY d.next_attempt_at LIMIT 1))
ORDER BY w.leased_until, w.workspace_id, w.name LIMIT :limit;

-- name: backlog
-- Of all enabled webhooks: their number, what they have yet to deliver, and the time of its oldest.
SELECT count(*), CAST(coalesce(sum(b.pending + b.unread), 0) AS BIGINT), min((
    SELECT e.at FROM events e
    WHERE (e.workspace_id, e.datastore, e.sequence) = (b.workspace_id, b.datastore, b.oldest)))
FROM (
    SELECT w.workspace_id, w.datastore,
           (SELECT count(*) FROM deliveries d
            WHERE (d.workspace_id, d.webhook_id, d.status) = (w.workspace_id, w.id, 'pending')
           ) AS pending,
           coalesce((
               SELECT c.value - w.position FROM counters c
               WHERE (c.workspace_id, c.datastore, c.name) = (w.workspace_id, w.datastore, '')
           ), 0) AS unread,
           coalesce((
               SELECT min(d.sequence) FROM deliveries d
               WHERE (d.workspace_id, d.webhook_id, d.status) = (w.workspace_id, w.id, 'pending')
           ), w.position + 1) AS oldest
    FROM webhooks w WHERE w.enabled
) AS b;

-- name: check_stamp
SELECT coalesce((
    SELECT 0 FROM ROWS(:rows; workspace_id TEXT, name TEXT, stamp TEXT) AS given
    CROSS JOIN webhooks w
    WHERE (w.workspace_id, w.name, w.stamp) = (given.workspace_id, given.name, given.stamp)), -1);

-- name: advance
UPDATE webhooks
SET stamp = given.stamp, position = given.position, failures = given.failures,
    paused_until = given.paused_until, holder = given.holder, leased_until = given.leased_until
FROM ROWS(:rows; workspace_id TEXT, name TEXT, stamp TEXT, position BIGINT, failures BIGINT,
          paused_until BIGINT, holder TEXT, leased_until BIGINT) AS given
WHERE (webhooks.workspace_id, webhooks.name) = (given.workspace_id, given.name);

-- name: disable
UPDATE webhooks SET enabled = FALSE, disabled_reason = given.reason, updated_at = given.at
FROM ROWS(:rows; workspace_id TEXT, name TEXT, reason TEXT, at BIGINT) AS given
WHERE (webhooks.workspace_id, webhooks.name) = (given.workspace_id, given.name);
