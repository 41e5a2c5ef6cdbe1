ALTER TABLE functions ADD COLUMN journal_days INTEGER NOT NULL DEFAULT 0;

-- `person` is whose it is: the subject, or whoever caused the timer. `run_error` is set if the run
-- itself failed. `arguments` is null where `input` has them, and `text` where it equals `output`.
CREATE TABLE journal (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    function_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    at BIGINT NOT NULL,
    status TEXT NOT NULL,
    error_code TEXT,
    run_error TEXT,
    subject TEXT,
    person TEXT,
    key_id TEXT,
    request_id TEXT NOT NULL,
    duration_ms BIGINT NOT NULL,
    fuel_used BIGINT NOT NULL,
    arguments TEXT,
    input TEXT,
    output TEXT,
    logs TEXT NOT NULL,
    text TEXT,
    PRIMARY KEY (workspace_id, id)
);

-- Each is partial or does not begin with the workspace, so that a statement can use only the one
-- that is meant for it. PostgreSQL makes a plan once, perhaps while the table is still empty.
CREATE INDEX journal_by_function ON journal (function_id, workspace_id, status, at, id);
CREATE INDEX journal_by_person ON journal (person, workspace_id, status, at, id)
    WHERE person IS NOT NULL;
CREATE INDEX journal_by_status ON journal (workspace_id, status, at, id) WHERE function_id <> '';

-- The audit rows of a call that its id does not lead to. See `runtime/access/audit.py`.
CREATE TABLE late_audit (
    workspace_id TEXT NOT NULL,
    call_id TEXT NOT NULL,
    audit_id TEXT NOT NULL,
    PRIMARY KEY (workspace_id, call_id, audit_id)
) WITHOUT ROWID;
