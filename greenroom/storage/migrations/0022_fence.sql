-- These are changed without an audit entry, so the fence in `engine/fence.py` needs them too.
ALTER TABLE subject_tokens ADD COLUMN written_by INTEGER;
ALTER TABLE tasks ADD COLUMN written_by INTEGER;
