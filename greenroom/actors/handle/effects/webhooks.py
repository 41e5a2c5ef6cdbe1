"""Webhooks and their deliveries. No audit entry has a URL, which may hold a token."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Unpack
from urllib.parse import urlsplit

from msgspec.structs import replace

from greenroom.actors.effects.pending import PendingWork
from greenroom.actors.handle.service import Service, operation
from greenroom.runtime.access.callers import FULL_ADMIN, VIEWERS
from greenroom.runtime.effects.addresses import target_of
from greenroom.runtime.effects.deliveries import Delivery, EventIds, Retried, Status, Undelivered
from greenroom.runtime.effects.losses import DiscardPending
from greenroom.runtime.effects.webhooks import (
    HIDDEN_QUERY,
    Patterns,
    SigningSecret,
    StoredWebhook,
    Url,
    Webhook,
    WebhookChanges,
    WebhookHeaders,
    WebhookWithSecret,
    new_secret,
    stored_secret,
)
from greenroom.runtime.errors import GreenroomError, invalid, not_found
from greenroom.runtime.fields import Name
from greenroom.runtime.ids import new_token
from greenroom.runtime.paging import DEFAULT_PAGE_SIZE, Page, PageSize
from greenroom.storage.effects.deliveries import (
    list_deliveries,
    locate,
    retry_query,
    sequences_after,
)
from greenroom.storage.effects.events import Stream, newest_sequences
from greenroom.storage.effects.secrets import key_in_use
from greenroom.storage.effects.webhooks import (
    SQL,
    changing_locks,
    delete_webhooks,
    find_webhook,
    require_webhook,
    webhook_query,
)
from greenroom.storage.engine.database import Transaction
from greenroom.storage.engine.steps import Steps
from greenroom.storage.paging import paged_rows


class Webhooks(Service):
    @operation(FULL_ADMIN)
    async def create(
        self,
        name: Name,
        url: Url,
        datastore: Name,
        types: Patterns | None = None,
        *,
        headers: WebhookHeaders | None = None,
        secret: SigningSecret | None = None,
    ) -> WebhookWithSecret:
        """Has a datastore's later events posted to a URL. Only this answer shows the secret.

        `headers` go with each post, and no answer shows them.
        """
        await self._core.deliverer.guard.check(url)
        stream, now = Stream(self._workspace_id, datastore), self._core.clock.now_ms()
        signing = secret or new_secret()
        async with self._changing(seals=True) as transaction:
            await self._require_room(transaction, name)
            if (newest := (await newest_sequences(transaction, [stream])).get(stream)) is None:
                raise invalid("datastore", f"There is no datastore {datastore!r}.")
            webhook = StoredWebhook(
                workspace_id=self._workspace_id,
                id=new_token(),
                name=name,
                url=url,
                datastore=datastore,
                types=types or ["*"],
                enabled=True,
                position=newest,
                missed=0,
                secret=signing,
                created_at=now,
                updated_at=now,
            )
            key = await key_in_use(transaction, self._core.secrets)
            stored = stored_secret(key, webhook.place, signing)
            webhook = replace(webhook.with_headers(key, headers), secret=stored)
            await self._save(transaction, webhook, "created", datastore=datastore)
        return webhook.with_secret(signing)

    @operation(FULL_ADMIN, also=VIEWERS)
    async def get(self, name: str) -> Webhook:
        """Reads a webhook."""
        return self._shown(await require_webhook(self._core.database, self._workspace_id, name))

    @operation(FULL_ADMIN, also=VIEWERS)
    async def list(
        self, *, limit: PageSize = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Webhook]:
        """Lists webhooks by name."""
        find = partial(SQL.find, workspace_id=self._workspace_id)
        page = await paged_rows(self._core.database, find, Webhook, lambda w: w.name, limit, cursor)
        return Page([self._shown(webhook) for webhook in page.data], page.next_cursor)

    @operation(FULL_ADMIN)
    async def update(
        self,
        name: str,
        *,
        discard_pending: DiscardPending = False,
        **fields: Unpack[WebhookChanges],
    ) -> Webhook:
        """Changes the fields given. A webhook that is enabled again catches up.

        Taking away a type of which events are waiting takes `discard_pending`.
        """
        if (url := fields.get("url", "")).endswith(HIDDEN_QUERY) and url == (
            await self.get(name)
        ).url:
            del fields["url"]  # It was sent back as it was shown, so the query stays.
        if "url" in fields:
            await self._core.deliverer.guard.check(fields["url"])
        given, now = set(fields), self._core.clock.now_ms()
        headers, secret = fields.pop("headers", None), fields.pop("secret", None)
        async with self._changing(seals=bool(headers or secret)) as transaction:
            before = await require_webhook(transaction, self._workspace_id, name)
            webhook = replace(before.resumed(), **fields, updated_at=now)
            key = await key_in_use(transaction, self._core.secrets) if headers or secret else None
            if secret:
                webhook = webhook.rotated(stored_secret(key, webhook.place, secret), now)
            if headers is not None:
                webhook = webhook.with_headers(key, headers)
            elif before.sealed_headers and target_of(before.url)[:3] != target_of(webhook.url)[:3]:
                problem = "The webhook's headers are secret, so they do not move to another host."
                raise invalid("headers", f"{problem} Give them again with the url, or give {{}}.")
            pending = PendingWork(transaction, self._caller)
            await pending.change_webhook(before, webhook)
            await transaction.execute(*pending.settle(discard_pending))
            # When an admin leaves, these entries show which URLs were theirs.
            if webhook.url == before.url:
                given.discard("url")
            detail = {"fields": sorted(given), "enabled": webhook.enabled}
            await self._save(transaction, webhook, "updated", **detail)
        return webhook.shown()

    @operation(FULL_ADMIN)
    async def delete(self, name: str) -> None:
        """Deletes a webhook. What it had yet to deliver is not sent."""
        async with self._changing() as transaction:
            if not await delete_webhooks(transaction, self._caller, name=name):
                raise not_found("webhook")

    @operation(FULL_ADMIN)
    async def rotate(self, name: str) -> WebhookWithSecret:
        """Makes a new secret. The one before it signs too, for a day."""
        secret, now = new_secret(), self._core.clock.now_ms()
        async with self._changing(seals=True) as transaction:
            before = await require_webhook(transaction, self._workspace_id, name)
            key = await key_in_use(transaction, self._core.secrets)
            webhook = before.rotated(stored_secret(key, before.place, secret), now)
            await self._save(transaction, webhook, "rotated")
        return webhook.with_secret(secret)

    @operation(FULL_ADMIN, also=VIEWERS)
    async def deliveries(
        self,
        name: str,
        *,
        status: Status | None = None,
        newest_first: bool = False,
        limit: PageSize = DEFAULT_PAGE_SIZE,
        cursor: str | None = None,
    ) -> Page[Delivery]:
        """Lists a webhook's deliveries, in the order of their events."""
        webhook = await require_webhook(self._core.database, self._workspace_id, name)
        return await list_deliveries(
            self._scanning(), webhook, status, limit, cursor, newest_first=newest_first
        )

    @operation(FULL_ADMIN)
    async def retry(
        self, name: str, event_ids: EventIds | None = None, *, status: Undelivered | None = None
    ) -> Retried:
        """Sends the failed deliveries again, or those of these events, whatever their status.

        With a `status`, it sends those that have it. So `pending` spares them the rest of their
        wait, and ends the webhook's pause.
        """
        webhook = await require_webhook(self._core.database, self._workspace_id, name)
        steps = Steps(self._core.database, self._core.environment.sweep.rows)
        if event_ids is not None:
            sequences = await locate(self._reports(), webhook, event_ids)
            return Retried(await self._send_again(steps, webhook, sequences, status))
        status, count, after = status or "failed", 0, 0
        find = partial(sequences_after, self._core.database, webhook, status)
        while sequences := await find(after, steps.rows):
            count += await self._send_again(steps, webhook, sequences, status)
            after = sequences[-1]
        if status == "pending" and not after and webhook.paused_until:
            await self._send_again(steps, webhook, [], status)  # Only the pause holds events back.
        return Retried(count)

    def _shown(self, webhook: Webhook) -> Webhook:
        """A URL's path can be a secret too, as it is with many chat services."""
        shown = webhook.shown()
        if self._caller.sees_secrets:
            return shown
        address = urlsplit(shown.url)
        return replace(shown, url=f"{address.scheme}://{address.netloc}/…")

    async def _send_again(
        self,
        steps: Steps,
        webhook: StoredWebhook,
        sequences: Sequence[int],
        status: Undelivered | None,
    ) -> int:
        """Returns how many are now due."""
        async with steps.next(changing_locks(self._workspace_id)) as transaction:
            current = await require_webhook(transaction, self._workspace_id, webhook.name)
            query = retry_query(webhook, sequences, status, self._core.clock.now_ms())
            count = len(await transaction.rows(query)) if sequences else 0
            if status != "failed":  # These have no row yet, and are due once the pause has ended.
                count += sum(sequence > current.position for sequence in sequences)
            await self._save(transaction, current.resumed(), "retried", deliveries=count)
        self._core.deliverer.wake()
        return count

    @asynccontextmanager
    async def _changing(self, *, seals: bool = False) -> AsyncIterator[Transaction]:
        wanted = changing_locks(self._workspace_id, seals=seals)
        async with self._core.database.transaction(wanted) as changing:
            yield changing
        self._core.deliverer.wake()

    async def _save(
        self, transaction: Transaction, webhook: StoredWebhook, change: str, **detail: object
    ) -> None:
        entry = self._audit(f"webhook.{change}", {"name": webhook.name, **detail})
        await transaction.execute(webhook_query(webhook), entry)

    async def _require_room(self, transaction: Transaction, name: str) -> None:
        if await find_webhook(transaction, self._workspace_id, name):
            message = f"A webhook named {name!r} exists already."
            raise GreenroomError("already_exists", message, field="name")
        most = self._core.limits.webhooks
        if await transaction.value(SQL.count(workspace_id=self._workspace_id)) >= most:
            raise invalid(None, f"The workspace has {most} webhooks already (the limit webhooks).")
