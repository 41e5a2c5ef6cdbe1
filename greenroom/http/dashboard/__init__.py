"""The dashboard: pages rendered on the server, for an account's owner in a browser."""

from greenroom.http.dashboard import (
    account,
    activity,
    calls,
    datastores,
    functions,
    keys,
    login,
    memories,
    procedures,
    records,
    reference,
    review,
    settings,
    timers,
    trials,
    webhooks,
)
from greenroom.http.route import Endpoint

PAGES: list[Endpoint] = [
    *login.PAGES,
    *account.PAGES,
    *review.PAGES,
    *memories.PAGES,
    *procedures.PAGES,
    *datastores.PAGES,
    *records.PAGES,
    *functions.PAGES,
    *trials.PAGES,
    *calls.PAGES,
    *timers.PAGES,
    *webhooks.PAGES,
    *activity.PAGES,
    *keys.PAGES,
    *settings.PAGES,
    *reference.PAGES,
]
