ALTER TABLE datastores ADD COLUMN check_formats BOOLEAN NOT NULL DEFAULT false;

-- It follows from `definition`, and spares a change to a function from reading every version.
ALTER TABLE function_versions ADD COLUMN is_privileged BOOLEAN NOT NULL DEFAULT false;
