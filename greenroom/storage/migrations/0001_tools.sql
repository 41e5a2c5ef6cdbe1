-- JSON is kept as TEXT, because jsonb reorders keys and rewrites numbers.
-- Times are Unix milliseconds unless the name ends in _us.

CREATE TABLE greenroom_migrations (version INTEGER PRIMARY KEY, applied_at BIGINT NOT NULL);

-- An account without an e-mail address was made by an embedding program, and waits for `init`.
CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    email TEXT UNIQUE,
    password_hash TEXT,
    is_operator BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL
);

CREATE TABLE logins (
    secret_hash TEXT PRIMARY KEY,
    account_id TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE login_attempts (
    source TEXT PRIMARY KEY,
    attempts INTEGER NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL,
    name TEXT NOT NULL,
    search_quota_per_day BIGINT,
    fingerprint_key BLOB NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (account_id, name)
);

-- A master key has no workspace. `rights` holds role, verbs, subject, reads, policy and expiry.
CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    account_id TEXT NOT NULL,
    workspace_id TEXT,
    secret_hash TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    person TEXT,
    rights TEXT NOT NULL,
    issued_at_us BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
CREATE INDEX keys_by_account ON keys (account_id, id);
CREATE INDEX keys_by_person ON keys (workspace_id, person);

CREATE TABLE subject_tokens (
    workspace_id TEXT NOT NULL,
    person TEXT NOT NULL,
    secret_hash TEXT NOT NULL,
    parent_id TEXT,
    issued_at_us BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, person, secret_hash)
);
CREATE INDEX subject_tokens_by_secret ON subject_tokens (secret_hash);
CREATE INDEX subject_tokens_by_expiry ON subject_tokens (expires_at);

-- One row, which every process polls to learn that its cached keys may be out of date.
CREATE TABLE revocations (id INTEGER PRIMARY KEY, serial BIGINT NOT NULL);
INSERT INTO revocations VALUES (1, 0);

CREATE TABLE erasures (
    workspace_id TEXT NOT NULL,
    person_fingerprint TEXT NOT NULL,
    erased_at_us BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, person_fingerprint)
) WITHOUT ROWID;

CREATE TABLE files (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    filename TEXT NOT NULL,
    size_bytes BIGINT NOT NULL,
    sha256 TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (workspace_id, id)
);

CREATE TABLE modules (
    workspace_id TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (workspace_id, sha256)
);

CREATE TABLE functions (
    workspace_id TEXT NOT NULL,
    name TEXT NOT NULL,
    id TEXT NOT NULL,
    latest_version INTEGER NOT NULL,
    live_version INTEGER NOT NULL,
    enabled BOOLEAN NOT NULL,
    stamp TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, name),
    UNIQUE (workspace_id, id)
);

CREATE TABLE function_versions (
    workspace_id TEXT NOT NULL,
    function_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    module_sha256 TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    definition TEXT NOT NULL,
    PRIMARY KEY (workspace_id, function_id, version)
);

-- The datastores that each version reads or writes.
CREATE TABLE function_datastores (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    function_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    PRIMARY KEY (workspace_id, datastore, function_id, version)
) WITHOUT ROWID;

CREATE TABLE datastores (
    workspace_id TEXT NOT NULL,
    name TEXT NOT NULL,
    stamp TEXT NOT NULL,
    write_function TEXT,
    open_to_persons BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    description TEXT,
    schema TEXT,
    PRIMARY KEY (workspace_id, name)
);

-- The owner of a shared record is the empty text.
CREATE TABLE records (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    owner TEXT NOT NULL,
    key TEXT NOT NULL,
    id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (workspace_id, datastore, owner, key)
);

CREATE TABLE counters (
    workspace_id TEXT NOT NULL,
    datastore TEXT NOT NULL,
    name TEXT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, datastore, name)
) WITHOUT ROWID;

-- The stored answers to requests with an idempotency key.
CREATE TABLE receipts (
    workspace_id TEXT NOT NULL,
    person TEXT NOT NULL,
    key_id TEXT NOT NULL,
    key TEXT NOT NULL,
    request_fingerprint TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    answer TEXT NOT NULL,
    PRIMARY KEY (workspace_id, person, key_id, key)
);
CREATE INDEX receipts_by_expiry ON receipts (expires_at);

-- The ids of audit and usage rows begin with their time. The records that a call or a batch
-- changed are listed in its one row, in `changes`.
CREATE TABLE audit (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    event TEXT,
    key_id TEXT,
    request_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    detail TEXT NOT NULL,
    changes TEXT,
    PRIMARY KEY (workspace_id, id)
);
CREATE INDEX audit_by_event ON audit (workspace_id, event, id);
CREATE INDEX audit_by_request ON audit (workspace_id, request_id, id);

CREATE TABLE usage (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    key_id TEXT,
    at BIGINT NOT NULL,
    PRIMARY KEY (workspace_id, id)
) WITHOUT ROWID;
