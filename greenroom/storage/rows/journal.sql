-- name: put
INSERT INTO journal (workspace_id, id, function_id, version, at, status, error_code, run_error,
                     subject, person, key_id, request_id, duration_ms, fuel_used, arguments, input,
                     output, logs, text, seed)
SELECT * FROM ROWS(:rows; workspace_id TEXT, id TEXT, function_id TEXT, version INTEGER, at BIGINT,
                   status TEXT, error_code TEXT, run_error TEXT, subject TEXT, person TEXT,
                   key_id TEXT, request_id TEXT, duration_ms BIGINT, fuel_used BIGINT,
                   arguments TEXT, input TEXT, output TEXT, logs TEXT, text TEXT,
                   seed TEXT) AS given
WHERE true
-- A later run of a call that needed approval.
ON CONFLICT (workspace_id, id) DO UPDATE
SET version = excluded.version, at = excluded.at,
    status = excluded.status, error_code = excluded.error_code,
    run_error = excluded.run_error, request_id = excluded.request_id,
    duration_ms = excluded.duration_ms, fuel_used = excluded.fuel_used,
    arguments = excluded.arguments, input = excluded.input, output = excluded.output,
    logs = excluded.logs, text = excluded.text, seed = excluded.seed;

-- name: erase
DELETE FROM journal
WHERE (workspace_id, id) IN (
    SELECT workspace_id, id FROM journal
    WHERE person = :person AND workspace_id = :workspace_id
      AND (status, at) >= (:status, :at) -- optional
    ORDER BY status, at LIMIT :most
)
RETURNING status, at;
