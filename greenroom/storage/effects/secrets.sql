-- name: sealed
-- A webhook's signing secret begins with whsec_ unless it is sealed.
SELECT workspace_id, 'service' AS kind, name, sealed_headers AS sealed FROM services
WHERE sealed_headers IS NOT NULL
UNION ALL
SELECT workspace_id, 'hook', name, sealed_secrets FROM hooks
UNION ALL
SELECT workspace_id, 'webhook', name, sealed_headers FROM webhooks WHERE sealed_headers IS NOT NULL
UNION ALL
SELECT workspace_id, 'webhook', name, secret FROM webhooks WHERE secret NOT LIKE 'whsec%'
UNION ALL
SELECT workspace_id, 'webhook', name, old_secret FROM webhooks WHERE old_secret NOT LIKE 'whsec%'
LIMIT :limit -- optional
;

-- name: unsealed
-- The signing secrets that a server without a key has stored.
SELECT workspace_id, 'webhook' AS kind, name, secret FROM webhooks WHERE secret LIKE 'whsec%'
UNION ALL
SELECT workspace_id, 'webhook', name, old_secret FROM webhooks WHERE old_secret LIKE 'whsec%';

-- name: reseal_service
UPDATE services SET sealed_headers = :new
WHERE workspace_id = :workspace_id AND name = :name AND sealed_headers = :old;

-- name: reseal_hook
UPDATE hooks SET sealed_secrets = :new
WHERE workspace_id = :workspace_id AND name = :name AND sealed_secrets = :old;

-- name: reseal_webhook
UPDATE webhooks
SET sealed_headers = CASE WHEN sealed_headers = :old THEN :new ELSE sealed_headers END,
    secret = CASE WHEN secret = :old THEN :new ELSE secret END,
    old_secret = CASE WHEN old_secret = :old THEN :new ELSE old_secret END
WHERE workspace_id = :workspace_id AND name = :name;

-- name: discard_webhook
UPDATE webhooks
SET stamp = :stamp, enabled = FALSE, sealed_headers = NULL, old_secret = NULL,
    secret = CASE WHEN secret LIKE 'whsec%' THEN secret ELSE :secret END
WHERE workspace_id = :workspace_id AND name = :name;
