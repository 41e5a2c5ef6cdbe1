"""The dashboard: pages rendered on the server, for an account's owner in a browser."""

from greenroom.http.dashboard import (
    account,
    activity,
    keys,
    login,
    memories,
    procedures,
    reference,
    review,
    settings,
)
from greenroom.http.route import Endpoint

PAGES: list[Endpoint] = [
    *login.PAGES,
    *account.PAGES,
    *review.PAGES,
    *memories.PAGES,
    *procedures.PAGES,
    *activity.PAGES,
    *keys.PAGES,
    *settings.PAGES,
    *reference.PAGES,
]
