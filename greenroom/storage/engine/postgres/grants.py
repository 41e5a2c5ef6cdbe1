"""Which other roles may use Greenroom's tables, sequences and functions.

Some hosts put an HTTP API in front of the database, which runs each visitor's request as a role
such as `anon`. Their default privileges give that role every new table, and turning the API on can
give it the existing ones. So Greenroom revokes those rights in each transaction that creates
something, and looks for them again at every start.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from greenroom.runtime.errors import GreenroomError, invalid
from greenroom.storage.engine.database import Row
from greenroom.storage.engine.migrating import own_names

# Supabase has `anon` and `authenticated`, Neon `anonymous` and `authenticated`, and PostgREST's
# tutorial `web_anon`. Supabase's `service_role` is not here, since it takes a secret key.
API_ROLES = ("anon", "anonymous", "authenticated", "web_anon")

# Arrays come as text[]. To learn another type, asyncpg would change a setting of a pooled session.
_GRANTS = """
WITH home AS (
    SELECT relnamespace AS oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = $1 AND relname = 'greenroom_migrations'
), relations AS (
    SELECT oid FROM pg_class
    WHERE relnamespace = (SELECT oid FROM home) AND relname = ANY($2::text[]::name[])
        AND relkind <> 'i'
), objects AS (
    SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END AS kind,
        oid::regclass::text AS name, relowner AS owner,
        relacl || ARRAY(SELECT unnest(attacl) FROM pg_attribute WHERE attrelid = pg_class.oid)
            AS acl
    FROM pg_class WHERE oid = ANY(ARRAY(
        SELECT oid FROM relations
        UNION SELECT objid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE classid = 'pg_class'::regclass AND refclassid = classid
            AND refobjid = ANY(ARRAY(SELECT oid FROM relations))
    ))
    UNION ALL
    SELECT 'FUNCTION', oid::regprocedure::text, proowner,
        coalesce(proacl, acldefault('f', proowner))
    FROM pg_proc WHERE pronamespace = (SELECT oid FROM home) AND proname LIKE 'greenroom%'
        AND (proname = ANY($2::text[]::name[]) OR proname ~ '_[0-9a-f]{12}$')
), api AS (
    SELECT oid FROM pg_roles WHERE rolname = ANY($3::text[]::name[]) AND rolname <> current_user
)
SELECT kind, name, pg_has_role(owner, 'USAGE') AS is_owned,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role,
    grantee = 0 OR EXISTS (SELECT FROM api WHERE pg_has_role(api.oid, grantee, 'USAGE'))
        AS is_public,
    (grantee = 0 OR grantee IN (SELECT oid FROM api)) AND bool_and(grantor = owner) AS is_direct,
    bool_or(privilege_type = 'INSERT') AS may_insert
FROM objects, aclexplode(nullif(acl, '{}'))
WHERE grantee <> owner
GROUP BY kind, name, owner, grantee ORDER BY kind DESC, name, role"""


class Grant(NamedTuple):
    """The rights of one role to one object. Both names are quoted as SQL needs them."""

    kind: str
    name: str
    is_owned: bool  # Greenroom's role owns the object, and so may grant and revoke.
    role: str
    is_public: bool  # The role is PUBLIC, one of an API, or one whose rights such a role inherits.
    is_direct: bool  # The owner gave the rights to PUBLIC or to a role of an API itself.
    may_insert: bool


@dataclass(frozen=True)
class Grants:
    all: list[Grant]

    @classmethod
    async def read(cls, ask: Callable[..., Awaitable[Sequence[Row]]], schema: str | None) -> Self:
        return cls([Grant(*row) for row in await ask(_GRANTS, schema, [*own_names()], API_ROLES)])

    @property
    def public(self) -> list[Grant]:
        return [grant for grant in self.all if grant.is_public]

    @property
    def others(self) -> list[Grant]:
        return [grant for grant in self.all if not grant.is_public]

    def corrections(self) -> list[str]:
        """Statements that shut the public out, and let each role that may write commit too."""
        revoking = [
            f"REVOKE ALL ON {grant.kind} {grant.name} FROM {grant.role} CASCADE"
            for grant in self.public
            if grant.is_owned and grant.is_direct
        ]
        # PostgreSQL gives each new function to PUBLIC, which is how these roles could call it.
        writers = roles_of(grant for grant in self.others if grant.may_insert)
        opened = {
            grant.name for grant in self.public if grant.kind == "FUNCTION" and grant.is_owned
        }
        return revoking + [
            f"GRANT EXECUTE ON FUNCTION {name} TO {role}" for name in opened for role in writers
        ]

    def refusal(self) -> GreenroomError | None:
        """Why the data stays open after the corrections, if it does.

        A function does not count, since it runs with its caller's rights to the tables.
        """
        for grant in self.public:
            if grant.kind != "FUNCTION" and not (grant.is_owned and grant.is_direct):
                cure = (
                    "Start Greenroom once as the role that owns the tables."
                    if grant.is_direct
                    else f"Have the role that granted them revoke the rights of {grant.role}."
                )
                return invalid(
                    "database",
                    f"The {grant.kind.lower()} {grant.name} is open to the public through the role "
                    f"{grant.role}, and Greenroom cannot close it. Nothing was changed. {cure}",
                )
        return None


def roles_of(grants: Iterable[Grant]) -> list[str]:
    return sorted({grant.role for grant in grants})
