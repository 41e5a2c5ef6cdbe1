-- `StoredWebhook` and `StoredDelivery` say what the columns mean.
CREATE TABLE webhooks (
    workspace_id TEXT NOT NULL,
    name TEXT NOT NULL,
    id TEXT NOT NULL,
    stamp TEXT NOT NULL,
    datastore TEXT NOT NULL,
    enabled BOOLEAN NOT NULL,
    position BIGINT NOT NULL,
    missed BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    paused_until BIGINT NOT NULL,
    holder TEXT,
    leased_until BIGINT NOT NULL,
    secret TEXT NOT NULL,
    old_secret TEXT,
    old_secret_until BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    url TEXT NOT NULL,
    types TEXT NOT NULL,
    PRIMARY KEY (workspace_id, name)
);

-- Keyed like the events, with which they go, also those of a webhook that has been deleted.
CREATE TABLE deliveries (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    webhook_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    next_attempt_at BIGINT,
    status TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    failures INTEGER NOT NULL,
    last_error TEXT,
    PRIMARY KEY (workspace_id, datastore, sequence, webhook_id)
);
CREATE INDEX deliveries_by_status ON deliveries (workspace_id, webhook_id, status, sequence);
CREATE INDEX deliveries_due ON deliveries (workspace_id, webhook_id, next_attempt_at, sequence)
    WHERE next_attempt_at IS NOT NULL;
