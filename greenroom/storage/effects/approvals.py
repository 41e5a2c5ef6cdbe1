"""Requests for approval as rows. Whoever changes a pending one holds `locks.approvals` alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, json
from msgspec.structs import replace

from greenroom.runtime.access.context import ANSWER_LIFETIME_MS
from greenroom.runtime.documents import as_text
from greenroom.runtime.effects.approvals import ApprovalKey, Binding, Status, StoredApproval
from greenroom.runtime.paging import Page, page_of, position_of, within_bytes
from greenroom.runtime.transactions.approval_answers import answer_of
from greenroom.storage.engine.database import Reader
from greenroom.storage.engine.statements import Statement, Statements

SQL = Statements("effects/approvals")

# Of a wave's commit, after its idempotent answers are stored. A call that was accepted before its
# key was revoked can commit afterwards, and its request is then cancelled at once.
STEPS = (SQL.put, SQL.answer_bound_keys, SQL.cancel_if_revoked)


def value_of(key: ApprovalKey, text: Any, number: Any, content: Any) -> Any:
    """From the columns that a wave's load gives it."""
    if key.kind == "request":
        return request_in(text, number, content)
    return text if key.kind == "pending" else int(text)


def expected(key: ApprovalKey, value: Any) -> str | None:
    """The same value, as a commit's check compares it."""
    if value is None:
        return None
    return str(value.revision if key.kind == "request" else value)


def add_rows(
    rows: Mapping[Statement, list[tuple[Any, ...]]], workspace_id: str, key: ApprovalKey, value: Any
) -> None:
    """Adds what `STEPS` need for one of a wave's changes. The other kinds follow from a request."""
    if key.kind != "request":
        return
    request: StoredApproval = value
    rows[SQL.put].append((workspace_id, *_columns(request)))
    if request.ended_at is None:
        rows[SQL.cancel_if_revoked].append((workspace_id, request.asker.key_id))
    else:
        binding = Binding.to(request)
        before = (as_text(binding), request.expires_at + ANSWER_LIFETIME_MS)
        answer = as_text([True, answer_of(binding, request)])
        after = (answer, request.ended_at + ANSWER_LIFETIME_MS)
        rows[SQL.answer_bound_keys].append((workspace_id, *before, *after))


def _columns(request: StoredApproval) -> tuple[Any, ...]:
    content = as_text(request)
    return (
        *(request.id, request.status, request.revision),
        *(request.function_id, request.version, request.datastore),
        *(request.asker.key_id or "", request.person or "", request.fingerprint),
        request.created_at,
        request.expires_at if request.ended_at is None else None,
        request.ended_at,
        *(len(content), content),
    )


def request_in(status: Status, revision: int, content: str) -> StoredApproval:
    return replace(json.decode(content, type=StoredApproval), status=status, revision=revision)


async def load_approvals(
    reader: Reader, workspace_id: str, ids: Sequence[str]
) -> list[StoredApproval]:
    """Those that exist, oldest first."""
    rows = await reader.rows(SQL.load(workspace_id=workspace_id, ids=[(id,) for id in ids]))
    return [request_in(*row) for row in rows]


async def count_alike(
    reader: Reader, workspace_id: str, requests: Sequence[StoredApproval]
) -> Counter[str]:
    """By the id of a pending request: the equal ones that wait too, or were approved meanwhile."""
    ids = [(request.id,) for request in requests]
    rows = await reader.rows(SQL.alike(workspace_id=workspace_id, ids=ids))
    return Counter({row[0]: row[1] for row in rows})


class _Sized(Struct):
    id: str
    size: int


async def list_approvals(
    reader: Reader, workspace_id: str, status: Status | None, limit: int, cursor: str | None
) -> Page[StoredApproval]:
    """One can hold megabytes, so their sizes are read first."""
    where = {"workspace_id": workspace_id, "status": status, "after": position_of(cursor)}
    page = page_of(await reader.all(SQL.sizes(**where, limit=limit + 1), _Sized), limit, _id)
    page = within_bytes(page, (each.size for each in page.data), _id)
    requests = await load_approvals(reader, workspace_id, [*map(_id, page.data)])
    return Page([each for each in requests if status in (None, each.status)], page.next_cursor)


def _id(sized: _Sized) -> str:
    return sized.id
