"""An owner in a browser, and an agent with one of the owner's keys."""

import base64
import re
import secrets
import time
from urllib.parse import urlencode, urljoin

import httpx
from playwright.sync_api import expect

from tests.support import guests
from tests.support.checkouts import ANY
from tests.support.refunds import FIELDS, TOOL, arguments

MARKUP = "<img src=x onerror=alert(1)><mark>\"'</textarea><script>alert(2)</script>{{7*7}}"
PASSWORD = "a long password"
_NEW_KEY_FIELDS = """html => {
    const page = new DOMParser().parseFromString(html, "text/html");
    return [...new FormData(page.querySelector("[name=role]").form)];
}"""


class Owner:
    """A person with a new account, in a browser of their own."""

    def __init__(self, browser, address):
        self.address, self.email = address, f"{secrets.token_hex(4)}@example.com"
        self.page = page = browser.new_context().new_page()
        self.alerts, self.complaints = [], []
        self.questions, self.agrees = [], True
        page.on("dialog", self._answer)
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", lambda said: "Policy" in said.text and self.complaints.append(said.text))
        # Posting the form without showing it saves each test one page.
        form = {"email": self.email, "password": PASSWORD}
        made = page.request.post(f"{address}/dashboard/signup", form=form, max_redirects=0)
        start = page.request.get(urljoin(address, made.headers["location"]), max_redirects=0)
        self.home = urljoin(address, start.headers["location"]).removesuffix("/start")
        self.open("review")

    def _answer(self, dialog):
        (self.questions if dialog.type == "confirm" else self.alerts).append(dialog.message)
        (dialog.accept if self.agrees else dialog.dismiss)()

    def slow_down(self, page=None, delay_ms=300):
        """From now on every request of the page takes this much longer."""
        link = self.page.context.new_cdp_session(page or self.page)
        link.send("Network.enable")
        link.send(
            "Network.emulateNetworkConditions",
            {
                "offline": False,
                "latency": delay_ms,
                "downloadThroughput": -1,
                "uploadThroughput": -1,
            },
        )

    def open(self, name):
        return self.page.goto(f"{self.home}/{name}")

    def submit(self, button, **fields):
        for name, value in fields.items():
            self.page.locator(f"main [name={name}]").fill(value)
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=button, exact=True).first.click()

    def new_agent(self, name="support-bot", role="member", agent=None):
        """Posts the form for a new key without showing it, which saves two pages."""
        url, typed = f"{self.home}/keys", {"name": name, "role": role}
        if agent:
            typed |= {"subject_type": "agent", "subject_id": agent}
        blank = self.page.evaluate(_NEW_KEY_FIELDS, self.page.request.get(url).text())
        form = urlencode([(field, typed.get(field, value)) for field, value in blank])
        headers = {"content-type": "application/x-www-form-urlencoded"}
        shown = self.page.request.post(url, data=form, headers=headers).text()
        return Agent(self.address, re.search(r'id="secret">([^<]+)', shown)[1])

    def new_agent_on_page(self, name="support-bot", role="member", agent=None):
        """Fills the form in, and stays on the page that shows the secret."""
        self.open("keys")
        self.page.select_option("[name=role]", role)
        if agent:
            self.page.click("summary")
            self.page.select_option("[name=subject_type]", "agent")
            self.page.fill("[name=subject_id]", agent)
        self.submit("Create key", name=name)
        return Agent(self.address, self.page.inner_text("#secret"))

    def follow(self, link):
        with self.page.expect_navigation():
            self.page.get_by_role("link", name=link).first.click()

    def sees_as_text(self, *names):
        """Each of these pages shows `MARKUP`, makes nothing of it, and fits a phone."""
        self.page.set_viewport_size({"width": 360, "height": 740})
        for name in names:
            self.open(name)
            self.sees("<img src=x onerror=alert(1)>")
            assert self.page.locator("main :is(img, script, mark)").count() == 0, name
            assert self.page.evaluate("document.documentElement.scrollWidth") <= 360, name

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)


class Agent:
    def __init__(self, address, secret):
        headers = {"authorization": f"Bearer {secret}"}
        # The address is plain HTTP, so the time to load certificates would be wasted.
        self.http = httpx.Client(base_url=address, headers=headers, verify=False)

    def ask(self, route, **body):
        return self.http.post(f"/api/v2/{route}", json=body).raise_for_status().json()["data"]

    def remember(self, *texts, user_id="ann", **fields):
        messages = [{"role": "user", "content": text} for text in texts]
        added = self.ask(
            "memories/add", mode="verbatim", user_id=user_id, messages=messages, **fields
        )
        while True:
            task = self.http.get(f"/api/v2/tasks/{added['task_id']}").json()["data"]["task"]
            if task["status"] not in ("queued", "running"):
                return task["memory_ids"]
            time.sleep(0.02)

    def memories(self):
        listed = self.ask("memories/list", memory_type="user")
        return [record["content"] for record in listed["records"]]

    def register(self, name, **changes):
        return self.deploy("/functions", **guests.example(name) | changes)

    def deploy(self, route, **fields):
        if "module" in fields:
            fields["module"] = base64.b64encode(fields["module"]).decode()
        return self.send("POST", route, **fields)

    def send(self, method, route, **body):
        return self.http.request(method, route, json=body or None).raise_for_status().json()

    def listed(self, route):
        return self.send("GET", route)["data"]


class Till:
    """A refund function whose calls wait for approval."""

    def __init__(self, owner):
        self.agent = owner.new_agent(role="admin")
        self.http = http = self.agent.http
        for name in ("orders", "tills"):
            http.post("/datastores", json={"name": name}).raise_for_status()
        fields = ANY | FIELDS | {"approval": {"show": "reads.order.data"}}
        module = base64.b64encode(guests.puppet()).decode()
        created = http.post("/functions", json=fields | {"name": "refund", "module": module})
        self.function = created.raise_for_status().json()["id"]

    def order(self, key, **data):
        self.http.put(f"/datastores/orders/records/{key}", json={"data": data}).raise_for_status()

    def ask(self, key="o1", **data):
        self.order(key, **data or {"cents": 50_000})
        call = self.http.post(f"/tools/{TOOL}/call", json={"arguments": arguments(key)})
        return call.json()["approval_id"]

    def requests(self):
        return self.http.get("/approvals?limit=200").json()["data"]

    def statuses(self):
        return [request["status"] for request in self.requests()]

    def paid(self):
        return self.http.get("/datastores/tills/records/main").json().get("data", {}).get("refunds")


def press_twice(owner, button):
    """The second press comes while the first one's answer is on its way."""
    owner.slow_down()
    with owner.page.expect_event("load"):
        owner.page.get_by_role("button", name=button).evaluate(
            "button => { button.click(); setTimeout(() => button.click(), 150) }"
        )


def answer(page, button):
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).first.click()


def second_tab(owner, name):
    page = owner.page.context.new_page()
    page.goto(f"{owner.home}/{name}")
    return page
