-- A deleted datastore or an erased person whose rows are still being removed. `kind` says which.
-- From `due_at` on, any server may take it up. Each step puts that off.
CREATE TABLE clearings (
    workspace_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    id TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (workspace_id, kind, name)
);

-- What the person's latest erasure has removed, for its answer, whichever server finishes it.
ALTER TABLE erasures ADD COLUMN counts TEXT;
