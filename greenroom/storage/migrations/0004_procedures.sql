-- The four versions are derived from the verdicts in procedure_versions, at every change.
CREATE TABLE procedures (
    workspace_id TEXT NOT NULL,
    id TEXT NOT NULL,
    origin TEXT NOT NULL,
    owner_agent_id TEXT,
    user_id TEXT,
    visibility TEXT NOT NULL,
    status TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    retired_because TEXT,
    latest_version INTEGER NOT NULL,
    served_version INTEGER,
    pending_version INTEGER,
    review_version INTEGER,
    PRIMARY KEY (workspace_id, id)
);

CREATE TABLE procedure_versions (
    workspace_id TEXT NOT NULL,
    procedure_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    verification TEXT NOT NULL,
    withheld_text TEXT, -- The match key of its content, while it is withheld.
    document TEXT NOT NULL,
    PRIMARY KEY (workspace_id, procedure_id, version)
);
CREATE INDEX procedure_versions_withheld ON procedure_versions (workspace_id, withheld_text)
    WHERE withheld_text IS NOT NULL;
