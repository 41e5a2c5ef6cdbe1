-- In the order in which a wave of 0.1.0 meets these tables, so as not to deadlock with one.
-- `revision` is a token that is replaced whenever the datastore's records or counters change.
ALTER TABLE counters ADD COLUMN written_by INTEGER;
ALTER TABLE datastores ADD COLUMN revision TEXT NOT NULL DEFAULT '';
ALTER TABLE audit ADD COLUMN written_by INTEGER;

-- A server of 0.1.0 may still be running, and would change data without replacing a revision. Each
-- of its changes adds an audit row or sets a counter, and does not fill in `written_by`, which is
-- the schema version that the writer needs at least.

-- only: postgres
CREATE FUNCTION greenroom_refuse_old_server() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'a newer Greenroom has migrated this database, so upgrade this server';
END
$$;
CREATE TRIGGER audit_by_old_server BEFORE INSERT ON audit FOR EACH ROW
    WHEN (NEW.written_by IS NULL) EXECUTE FUNCTION greenroom_refuse_old_server();
CREATE TRIGGER counters_by_old_server BEFORE INSERT ON counters FOR EACH ROW
    WHEN (NEW.written_by IS NULL) EXECUTE FUNCTION greenroom_refuse_old_server();

-- only: sqlite
CREATE TRIGGER audit_by_old_server BEFORE INSERT ON audit WHEN NEW.written_by IS NULL BEGIN
    SELECT RAISE(ABORT, 'a newer Greenroom has migrated this database, so upgrade this server'); END;
CREATE TRIGGER counters_by_old_server BEFORE INSERT ON counters WHEN NEW.written_by IS NULL BEGIN
    SELECT RAISE(ABORT, 'a newer Greenroom has migrated this database, so upgrade this server'); END;
