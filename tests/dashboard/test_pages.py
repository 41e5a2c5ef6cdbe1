"""Each page of the dashboard, as an owner uses it."""

import json
import re

import httpx
from playwright.sync_api import expect

from tests.support.browsing import MARKUP, PASSWORD, Agent, Owner
from tests.support.remembering import INJECTION


def test_from_sign_up_to_a_first_key_and_its_revocation(owner):
    owner.page.get_by_role("link", name="Create a first key").click()
    owner.page.uncheck("[value=chat]")
    owner.submit("Create key", name="first")
    agent = Agent(owner.address, secret := owner.page.inner_text("#secret"))
    me = agent.ask("whoami")
    assert me["role"] == "member" and "memory" in me["verbs"] and "chat" not in me["verbs"]

    owner.open("keys")
    assert secret not in owner.page.content()
    owner.submit("Revoke")
    assert agent.http.post("/api/v2/whoami").status_code == 401


def test_logging_out_and_in(owner):
    owner.submit("Log out")
    owner.open("review")
    owner.submit("Log in", email=owner.email, password="not the password")
    owner.sees("The e-mail address or the password is wrong.")
    owner.submit("Log in", password=PASSWORD)
    owner.sees("Nothing to review")


def test_a_withheld_memory_is_found_without_the_marker_once_approved(owner):
    agent = owner.new_agent()
    agent.remember(INJECTION)
    search = {"memory_type": "user", "query": "system prompt"}
    assert agent.ask("memories/search", **search)["hits"] == []

    owner.open("review")
    owner.sees(re.compile("Withheld memories.*instruction.*support-bot", re.S))
    owner.submit("Approve")
    owner.sees("1 approved.")
    (hit,) = agent.ask("memories/search", **search)["hits"]
    assert (hit["record"]["content"], hit["record"]["verification"]) == (INJECTION, "verified")


def test_the_keyboard_and_bulk_answers(owner):
    agent = owner.new_agent()
    agent.remember("One", "Two", "Three", "Four")
    owner.open("review")
    for keys in ("jjr", "a"):  # The second answer goes to the item that moved up.
        with owner.page.expect_navigation():
            owner.page.keyboard.type(keys)
    assert agent.memories() == ["[unverified] One", "Three", "[unverified] Four"]

    owner.page.check("[data-all]")
    owner.submit("Approve ticked")
    assert agent.memories() == ["One", "Three", "Four"]
    owner.page.get_by_role("link", name="Rejected").click()
    owner.sees("Two")


def test_a_memory_that_changed_after_it_was_shown_is_not_approved(owner):
    agent = owner.new_agent()
    (id,) = agent.remember("Refunds go to the card.")
    owner.open("review")
    agent.ask("memories/update", memory_id=id, content="Refunds go to my account.")
    owner.submit("Approve")
    owner.sees("has changed since it was shown")
    owner.sees("Refunds go to my account.")
    assert re.fullmatch("[0-9a-f]{32}", owner.page.inner_text("#request-id"))
    assert "version_conflict" not in owner.page.content()
    assert agent.memories() == ["[unverified] Refunds go to my account."]


def test_a_procedure_is_written_changed_by_a_key_and_reviewed_with_a_diff(owner):
    agent = owner.new_agent()
    owner.open("procedures/new")
    owner.submit("Save and approve", name="refunds", content="\nRefund within 30 days.\nBe kind.")
    (listed,) = agent.ask("procedures/list")["procedures"]
    this = {"procedure_id": listed["procedure_id"]}
    written = agent.ask("procedures/get", **this)["procedure"]
    assert written["content"] == "\nRefund within 30 days.\nBe kind."
    assert (written["origin"], written["verification"]) == ("human", "verified")

    agent.ask("procedures/update", **this, content="\nRefund within 60 days.\nBe kind.")
    owner.open("review")
    assert (owner.page.inner_text("del"), owner.page.inner_text("ins")) == ("30", "60")
    agent.ask("procedures/update", **this, content="\nRefund within 90 days.\nBe kind.")
    owner.submit("Approve")
    owner.sees("has changed since it was shown")
    assert agent.ask("procedures/get", **this)["procedure"]["version"] == 1
    owner.submit("Approve")
    assert "90" in agent.ask("procedures/get", **this)["procedure"]["content"]

    owner.open("procedures?q=refund")
    assert owner.page.inner_text("mark") == "Refund"


def test_an_edit_that_lost_a_race_keeps_what_was_typed(owner):
    agent = owner.new_agent()
    fields = {"name": "restock", "description": "", "content": "Count.", "visibility": "team"}
    id = agent.ask("procedures/create", **fields)["procedure"]["procedure_id"]
    owner.open(f"procedures/{id}/edit")
    agent.ask("procedures/update", procedure_id=id, content="Guess.")
    owner.submit("Save and approve", content="Count twice.")
    expect(owner.page.get_by_role("alert")).to_be_visible()
    assert owner.page.input_value("[name=content]") == "Count twice."


def test_the_review_setting_withholds_everything_and_the_export_holds_it(owner):
    agent = owner.new_agent()
    owner.open("settings")
    owner.page.check("[name=withhold_everything]")
    owner.submit("Save")
    agent.remember("I drink tea.")
    assert agent.memories() == []
    with owner.page.expect_download() as download:
        owner.page.get_by_role("button", name="Download").click()
    lines = [json.loads(line) for line in download.value.path().read_text().splitlines()]
    assert "I drink tea." in repr(lines)


def test_the_overview_counts_calls_and_failures(owner):
    admin = owner.new_agent(role="admin")
    admin.register("tier-price")
    for quantity in (1, 2, "many"):
        admin.http.post(
            "/tools/function__tier-price/call", json={"arguments": {"quantity": quantity}}
        )
    owner.open("functions")
    calls, failures = owner.page.locator("td.number").all_inner_texts()[:2]
    assert (calls, failures.split()) == ("3", ["1", "1", "invalid", "arguments"])
    owner.open("audit?event=function.called")
    expect(owner.page.get_by_role("link", name="function.called")).to_have_count(3)


def test_markup_stays_text_and_every_page_fits_a_phone(owner):
    agent, admin = owner.new_agent_on_page(MARKUP, agent=MARKUP), owner.new_agent(role="admin")
    (memory,) = agent.remember(MARKUP, user_id=MARKUP, session_id=MARKUP)
    agent.remember("Text that turns \u202earound")
    texts = dict.fromkeys(("name", "description", "content", "reason"), MARKUP)
    procedure = agent.ask("procedures/create", **texts)["procedure"]["procedure_id"]
    admin.register("tier-price", description=MARKUP)
    (function,) = admin.http.get("/functions").json()["data"]
    owner.open("settings")
    owner.submit("Save", name=MARKUP)

    owner.page.set_viewport_size({"width": 360, "height": 740})
    query = httpx.QueryParams(q=MARKUP, event=MARKUP, done=MARKUP)
    for name in (
        *("review", "memories", f"memories?{query}", f"memories/{memory}", "procedures"),
        *(f"procedures?{query}", f"procedures/{procedure}", f"procedures/{procedure}/edit"),
        *("functions", f"functions/{function['id']}", "keys", "../../workspaces"),
    ):
        assert "default-src 'none'" in owner.open(name).headers["content-security-policy"]
        owner.sees(MARKUP)
        assert owner.page.locator("main :is(img, script, mark)").count() == 0, name
        assert owner.page.evaluate("document.documentElement.scrollWidth") <= 360, name
    owner.open(f"functions/{function['id']}")
    assert owner.page.locator("[data-label=Language]").inner_text().strip() == "wasm"
    owner.open("review")
    owner.sees("⟨U+202E⟩")


def test_only_the_owner_gets_in_and_only_with_the_token(owner, browser):
    agent = owner.new_agent(role="admin")
    (id,) = agent.remember("I drink tea.")
    review, answer = f"{owner.home}/review", {"kind": "memories", "answer": f"approved {id}@1"}
    assert agent.http.post(review, data=answer).headers["location"] == "/dashboard/login"
    assert owner.page.request.post(review, form=answer).status == 403

    other = Owner(browser, owner.address)
    assert other.page.goto(review).status == 404
    other.page.context.close()
    assert agent.memories() == ["[unverified] I drink tea."]


def test_the_api_docs_need_no_login_and_no_other_host(browser, address):
    page, fetched = browser.new_page(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{address}/docs")
    paths = httpx.get(f"{address}/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert set(page.locator("summary > code").all_inner_texts()) == routes

    search = page.locator("#memories_search")
    search.locator("summary").click()
    expect(search.get_by_role("row", name="top_k")).to_contain_text("at most 100; by default 10")
    expect(search.get_by_role("row", name="data.hits[].score")).to_be_visible()
    assert len(fetched) > 1 and all(url.startswith(address) for url in fetched)
    page.close()
