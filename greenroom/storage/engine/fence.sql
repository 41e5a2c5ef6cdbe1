-- For each fenced table. A server that does not know `written_by` leaves it null.

-- only: postgres
DROP TRIGGER IF EXISTS {table}_by_old_server ON {table};
CREATE TRIGGER {table}_by_old_server BEFORE INSERT ON {table} FOR EACH ROW
    WHEN (coalesce(NEW.written_by, 0) < {version}) EXECUTE FUNCTION greenroom_refuse_old_server();

-- only: sqlite
DROP TRIGGER IF EXISTS {table}_by_old_server;
CREATE TRIGGER {table}_by_old_server BEFORE INSERT ON {table}
WHEN coalesce(NEW.written_by, 0) < {version} BEGIN
    SELECT RAISE(ABORT, 'a newer Greenroom has migrated this database, so upgrade this server'); END;
