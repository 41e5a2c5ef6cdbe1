-- Toolsets and agents, which are both a name for some settings. `kind` says which.
CREATE TABLE presets (
    workspace_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (workspace_id, kind, name)
);
