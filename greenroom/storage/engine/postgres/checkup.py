"""What `greenroom check` asks PostgreSQL."""

import ipaddress
import ssl
import statistics

import trio

from greenroom.storage.engine.database import Connection, Driver, Row
from greenroom.storage.engine.findings import Finding, problem
from greenroom.storage.engine.migrating import own_names
from greenroom.storage.engine.pool import SMALLEST_SIZE
from greenroom.storage.engine.postgres.driver import (
    GRANT_CREATE,
    PostgresConnection,
    PostgresDriver,
)
from greenroom.storage.engine.postgres.grants import Grants, roles_of
from greenroom.storage.engine.postgres.sessions import Session

_WANTED_CONNECTIONS = 18  # The shares of one process.
_SLOW_MS = 20
_FACTS = """
WITH ours AS (
    SELECT pg_class.oid, relname, relowner FROM pg_class
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = $1 AND relkind = 'r' AND relname::text = ANY($2::text[])
), others AS (
    SELECT usename, datname FROM pg_stat_activity
    WHERE datname IS NOT NULL AND usename IS NOT NULL AND pid <> pg_backend_pid()
)
SELECT current_user::text AS role,
    current_setting('server_version') AS version,
    current_setting('fsync') AS fsync,
    current_setting('full_page_writes') AS full_page_writes,
    current_setting('synchronous_commit') AS synchronous_commit,
    current_setting('synchronous_standby_names') AS standbys,
    current_setting('transaction_read_only') = 'on' AS is_read_only,
    coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
         FROM pg_namespace WHERE nspname = $1),
        $1 IS NOT NULL AND has_database_privilege(current_database(), 'CREATE')
    ) AS may_create,
    (SELECT min(relname::text) FROM ours WHERE NOT pg_has_role(relowner, 'USAGE')) AS not_owned,
    (SELECT min(relname::text) FROM ours, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS need
     WHERE NOT has_table_privilege(oid, need)) AS not_writable,
    least(
        current_setting('max_connections')::int - (SELECT count(*) FROM others)
            - current_setting('superuser_reserved_connections')::int,
        (SELECT nullif(rolconnlimit, -1) - (SELECT count(*) FROM others WHERE usename = rolname)
         FROM pg_roles WHERE rolname = session_user AND NOT rolsuper),
        (SELECT nullif(datconnlimit, -1)
            - (SELECT count(*) FROM others WHERE others.datname = current_database())
         FROM pg_database WHERE datname = current_database())
    ) AS free"""


async def about_server(
    driver: Driver, connection: Connection, *, must_create: bool, must_migrate: bool
) -> list[Finding]:
    assert isinstance(driver, PostgresDriver) and isinstance(connection, PostgresConnection)
    server, session = driver.server, connection.session
    [facts] = await connection.ask(_FACTS, server.schema, sorted(own_names()))
    return [
        Finding("version", f"PostgreSQL {facts['version']}"),
        _about_tls(session),
        _about_pooler(session, server.url.pgbouncer),
        _about_rights(facts, server.schema, must_create, must_migrate),
        _about_grantees(await connection.grants()),
        _about_durability(facts),
        await _about_round_trips(connection),
        _about_connections(facts["free"], driver.pool_size, is_pooled=session.is_pooled),
    ]


def _about_tls(session: Session) -> Finding:
    tls: ssl.SSLObject | None = session.transport.get_extra_info("ssl_object")
    if tls and tls.context.check_hostname:
        return Finding("tls", f"{tls.version()}; the certificate and its name are verified")
    text = f"{tls.version()}, but the server's name is not verified" if tls else "none"
    peer = session.transport.get_extra_info("peername")
    if not isinstance(peer, tuple) or ipaddress.ip_address(peer[0]).is_loopback:
        return Finding("tls", f"{text}, on this machine")
    cure = "Add sslmode=verify-full to the URL, with sslrootcert=FILE or sslrootcert=system."
    return Finding("tls", text, "warning", cure)


def _about_pooler(session: Session, option: str) -> Finding:
    if option == "session":
        return Finding("pooler", "none, or one in session mode, as the URL says")
    if option == "true":
        return Finding("pooler", "in transaction mode, as the URL says")
    if not session.is_pooled:
        return Finding("pooler", "none found")
    text = (
        "a pooler or a proxy has made up the connection's cancel key. It is taken for a pooler in "
        "transaction mode, so a statement takes three round trips"
    )
    cure = (
        "If it is one, add pgbouncer=true to the URL. If each connection keeps its own session, as "
        "at a direct endpoint or in session mode, add pgbouncer=session, which takes one."
    )
    return Finding("pooler", text, "warning", cure)


def _about_rights(facts: Row, schema: str | None, must_create: bool, must_migrate: bool) -> Finding:
    role = f"the role {facts['role']}"
    if facts["is_read_only"]:
        return Finding("rights", "the server is read-only", "problem", "Connect to the primary.")
    if table := facts["not_writable"]:
        cure = "Ask for GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA for it."
        return Finding("rights", f"{role} cannot write the table {table}", "problem", cure)
    if not facts["may_create"]:
        text = f"{role} cannot create tables in {f'the schema {schema}' if schema else 'a schema'}"
        return Finding("rights", text, "problem" if must_create else "warning", GRANT_CREATE)
    if table := facts["not_owned"]:
        text, cure = f"{role} does not own the table {table}", "Upgrade as the role that owns it."
        return Finding("rights", text, "problem" if must_migrate else "warning", cure)
    return Finding("rights", f"{role} can create and write tables in the schema {schema}")


def _about_grantees(grants: Grants) -> Finding:
    others = ", ".join(roles_of(grants.others))
    text = f"besides the owner: {others}" if others else "none but the owner"
    if refusal := grants.refusal():
        return problem("grantees", refusal)
    # PostgreSQL gives every new function to PUBLIC, but a function opens no table to its caller.
    if public := ", ".join(roles_of(each for each in grants.public if each.kind != "FUNCTION")):
        cure = "The next start as the role that owns the tables and functions revokes those rights."
        text = f"open to the public through {public}" + (f"; also {others}" if others else "")
        return Finding("grantees", text, "warning", cure)
    return Finding("grantees", text)


def _about_durability(facts: Row) -> Finding:
    names = ("fsync", "full_page_writes", "synchronous_commit")
    text = ", ".join(f"{name}={facts[name]}" for name in names)
    text += f", {'with a' if facts['standbys'] else 'no'} synchronous standby"
    if off := [name for name in names if facts[name] == "off"]:
        cure = f"Turn {off[0]} on, unless the host says that its storage makes up for it."
        return Finding("durability", f"{text}: a power cut can lose commits", "warning", cure)
    return Finding("durability", text)


async def _about_round_trips(connection: PostgresConnection) -> Finding:
    times = []
    await connection.begin_snapshot()  # Or a pooler would add the trips of a transaction to each.
    for _ in range(9):
        began = trio.current_time()
        await connection.ask("SELECT 1")
        times.append((trio.current_time() - began) * 1000)
    await connection.rollback()
    text = f"{statistics.median(times):.1f} ms"
    if statistics.median(times) > _SLOW_MS:
        cure = "A call takes two or more. Run Greenroom in the database's region."
        return Finding("round_trip", text, "warning", cure)
    return Finding("round_trip", text)


def _about_connections(free: int, pool_size: int | None, *, is_pooled: bool) -> Finding:
    wanted = min(pool_size or _WANTED_CONNECTIONS, _WANTED_CONNECTIONS)
    text = f"{free} free; each process opens up to {wanted}"
    if is_pooled:
        return Finding("connections", f"{text}, to the pooler")
    if free >= wanted:
        return Finding("connections", text)
    cure = "Raise the limit of the server, role or database"
    if free < SMALLEST_SIZE:
        return Finding("connections", text, "problem", f"{cure}, or connect through a pooler.")
    cure += ", or divide it among the processes with pool_size in the URL."
    return Finding("connections", text, "warning", cure)
