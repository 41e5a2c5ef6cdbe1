-- The match key of a replaced version that a person rejected, until they approve that text.
ALTER TABLE memory_versions ADD COLUMN rejected_text TEXT;
CREATE INDEX memory_versions_rejected ON memory_versions (workspace_id, rejected_text)
    WHERE rejected_text IS NOT NULL;

-- The procedure's visibility when this version was approved. Null where that is not known.
ALTER TABLE procedure_versions ADD COLUMN approved_visibility TEXT;
UPDATE procedure_versions SET approved_visibility = (
    SELECT visibility FROM procedures
    WHERE procedures.workspace_id = procedure_versions.workspace_id
      AND procedures.id = procedure_versions.procedure_id
      AND procedures.latest_version = procedure_versions.version
)
WHERE verification = 'verified';
