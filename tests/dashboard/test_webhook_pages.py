"""What the pages of webhooks say about a receiver, and what they keep to themselves."""

import socket
import time

from tests.support import guests
from tests.support.checkouts import ANY
from tests.support.receivers import answer

EMITTER = {"runs_as": "backend", "writes": ["orders"]}


def test_a_page_hides_the_query_and_says_that_the_receiver_is_gone(owner):
    admin = owner.new_agent(role="admin")
    admin.send("POST", "/datastores", name="orders")
    admin.deploy("/functions", name="place", **ANY, module=guests.puppet(), **EMITTER)
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        url = f"http://127.0.0.1:{receiver.getsockname()[1]}/?t=marker"
        admin.send("POST", "/webhooks", name="mail", url=url, datastore="orders")
        owner.open("webhooks/mail")
        owner.submit("Save", types="placed")
        operations = [{"op": "emit", "datastore": "orders", "type": "placed", "data": {}}]
        admin.send("POST", "/tools/function__place/call", arguments={"operations": operations})
        receiver.settimeout(30)
        with receiver.accept()[0] as connection:
            assert connection.recv(65536).startswith(b"POST /?t=marker ")
            connection.sendall(answer(410))
            while admin.listed("/webhooks")[0]["enabled"]:
                time.sleep(0.02)
    for page, notice in {"webhooks": "The receiver answered", "webhooks/mail": "410 Gone"}.items():
        owner.open(page)
        owner.sees(notice)
        assert "marker" not in owner.page.content()
