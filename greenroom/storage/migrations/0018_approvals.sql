-- `content` is the whole request, as the last wave wrote it. A cancellation changes only `status`,
-- `revision` and `due_at`, which is when a commit must end the request, and null once one has.
-- `key_id` and `person` are empty where there is none.
CREATE TABLE approvals (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    status TEXT NOT NULL,
    revision BIGINT NOT NULL,
    function_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    datastore TEXT NOT NULL,
    key_id TEXT NOT NULL,
    person TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    due_at BIGINT,
    ended_at BIGINT,
    size BIGINT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (workspace_id, id)
);
CREATE INDEX approvals_by_status ON approvals (workspace_id, status, id);
CREATE INDEX approvals_by_person ON approvals (workspace_id, person, id);
CREATE INDEX approvals_by_call ON approvals (workspace_id, fingerprint, status, due_at);
CREATE INDEX approvals_by_due ON approvals (due_at, created_at) WHERE due_at IS NOT NULL;
CREATE INDEX approvals_by_end ON approvals (ended_at) WHERE ended_at IS NOT NULL;
