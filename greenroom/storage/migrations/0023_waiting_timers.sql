-- A timer whose run has asked for approval has the status 'waiting' until its request ends.
CREATE INDEX schedules_waiting ON schedules (workspace_id, at, id) WHERE status = 'waiting';
