"""Keys and their rules, and what the Functions and Audit pages say of their work."""

import base64
import json

import pytest
from playwright.sync_api import expect

from greenroom.actors.access.key_uses import SAVE_SECONDS
from greenroom.http.dashboard.access.rights import Catalog
from tests.support import guests
from tests.support.browsing import Agent
from tests.support.checkouts import ANY


def row(owner, text):
    return owner.page.get_by_role("row").filter(has_text=text)


def open_form(owner):
    owner.open("keys")
    owner.page.click("summary")


def test_ticked_tools_and_datastores_become_rules_that_are_put_in_words(owner):
    admin = owner.new_agent("builder", role="admin")
    admin.register("tier-price")
    for name in ("stock", "payroll"):
        admin.http.post("/datastores", json={"name": name}).raise_for_status()
    open_form(owner)
    owner.page.get_by_label("function__tier-price").check()
    owner.page.get_by_label("payroll").check()
    owner.page.get_by_label("Which datastores").select_option("deny")
    owner.submit("Create key", name=" ")
    owner.sees("Give the key a name")
    owner.submit("Create key", name="till")

    till = Agent(owner.address, owner.page.inner_text("#secret")).http
    assert [tool["name"] for tool in till.get("/tools").json()["data"]] == ["function__tier-price"]
    owner.sees("Only these tools: function__tier-price. Not these datastores: payroll.")

    open_form(owner)
    owner.page.get_by_label("stock").check()
    owner.submit("Create key", name="clerk")
    clerk = Agent(owner.address, owner.page.inner_text("#secret"))
    assert [each["name"] for each in clerk.listed("/datastores")] == ["stock"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("function__tier-price", {"quantity": 1}),
        ("memory__add", {"content": "I drink tea.", "user_id": "ann"}),
        ("procedure__search", {"query": "refunds"}),
    ],
)
def test_a_key_for_a_ticked_tool_can_call_it_and_do_nothing_else(owner, tool, arguments):
    admin = owner.new_agent("builder", role="admin")
    admin.register("tier-price")
    admin.send("POST", "/datastores", name="prices")
    open_form(owner)
    owner.page.get_by_label(tool).check()
    owner.submit("Create key", name="till")
    till = Agent(owner.address, owner.page.inner_text("#secret"))
    assert [each["name"] for each in till.listed("/tools")] == [tool]
    assert till.send("POST", f"/tools/{tool}/call", arguments=arguments)["status"] == "succeeded"
    for refused in (
        till.http.put("/datastores/prices/records/mug", json={"data": {"cents": 1}}),
        till.http.post("/api/v2/memories/list", json={"memory_type": "user"}),
        till.http.post("/api/v2/procedures/list", json={}),
        till.http.get("/files"),
    ):
        assert refused.status_code == 403


@pytest.mark.parametrize(
    ("role", "ticks", "complaint"),
    [
        ("reader", ["memory__add"], "could not call memory__add"),
        ("member", ["function__sell", "payroll"], "could not call function__sell"),
        ("member", ["function__sell", "stock"], "could not call function__sell"),
        ("admin", ["memory__add"], "An admin can do more than call tools"),
    ],
)
def test_a_key_that_would_not_do_just_what_was_ticked_is_stopped(owner, role, ticks, complaint):
    admin = owner.new_agent("builder", role="admin")
    for name in ("stock", "payroll"):
        admin.send("POST", "/datastores", name=name)
    reads = [{"kind": "record", "as": "clerk", "datastore": "payroll", "key": "'ann'"}]
    uses = {"reads": reads, "writes": ["stock"]}
    admin.deploy("/functions", name="sell", module=guests.puppet(), **ANY | uses)
    open_form(owner)
    owner.page.select_option("[name=role]", role)
    for label in ticks:
        owner.page.get_by_label(label).check()
    owner.submit("Create key", name="till")
    owner.sees(complaint)
    expect(row(owner, "till")).to_have_count(0)


def test_a_key_with_more_than_its_tools_is_not_listed_as_having_only_those(owner):
    open_form(owner)
    rule = {"effect": "allow", "resource": "tool", "pattern": "memory__*"}
    owner.submit("Create key", name="till", policy=json.dumps([rule]))
    expect(row(owner, "till")).to_contain_text("Rules on tools do not limit its other rights.")
    expect(row(owner, "till")).not_to_contain_text("Only these tools")


def test_a_key_that_only_calls(owner):
    owner.new_agent_on_page("builder", role="admin").register("tier-price")
    owner.open("keys")
    expect(owner.page.get_by_label("calls only")).not_to_be_checked()
    for box in owner.page.locator("[name=verbs]").all():
        box.set_checked(box.get_attribute("value") == "call")
    owner.submit("Create key", name="till")
    till = Agent(owner.address, owner.page.inner_text("#secret")).http
    assert [tool["name"] for tool in till.get("/tools").json()["data"]] == ["function__tier-price"]
    assert till.get("/datastores").status_code == 403
    expect(row(owner, "till")).to_contain_text("May call functions, also those that write.")


def test_a_rule_that_matches_nothing_is_kept_only_on_purpose(owner):
    admin = owner.new_agent("builder", role="admin")
    admin.register("tier-price")
    open_form(owner)
    rule = {"effect": "deny", "resource": "tool", "pattern": "tier-price"}
    owner.submit("Create key", name="till", policy=json.dumps([rule]))
    owner.sees("matches no tool. Did you mean “function__tier-price”?")
    expect(row(owner, "till")).to_have_count(0)
    owner.page.check("[name=unmatched]")
    owner.submit("Create key")
    expect(row(owner, "till")).to_contain_text("matches no tool")


@pytest.mark.parametrize(
    ("pattern", "can_match"),
    {
        "stock/a": True,
        "st*/a": True,
        "*": True,
        "stock": False,
        "a*": False,
        "stocks/*": False,
    }.items(),
)
def test_a_rule_on_records_needs_a_datastore_to_reach(pattern, can_match):
    rule = {"effect": "deny", "resource": "record", "pattern": pattern}
    assert (Catalog([], ["stock"]).warnings([rule]) == []) == can_match


def test_slips_are_refused_in_plain_words(owner):
    for fields, complaint in [
        ({"last_day": "2020-01-01"}, "The last day has passed"),
        ({"last_day": "9999-01-01"}, "The last day is too far off"),
        ({"name": "n" * 201}, "The name must have at most 200 characters."),
        ({"policy": "{}"}, "must be a JSON list"),
        ({"policy": '[{"effect": "permit"}]'}, "The effect of rule 1 must be 'allow' or 'deny'."),
    ]:
        open_form(owner)
        owner.submit("Create key", **{"name": "till"} | fields)
        owner.sees(complaint)
        owner.sees("no keys yet")


def test_keys_of_one_name_are_told_apart_and_the_revoked_one_is_named(owner):
    used, idle = owner.new_agent_on_page("twin"), owner.new_agent_on_page("twin")
    used.ask("whoami")
    owner.slow_down()
    owner.open("keys")
    used_row, idle_row = owner.page.locator("tr", has_text="twin").all()
    expect(used_row).to_contain_text(f"ends in {used.http.headers['authorization'][-4:]}")
    for _ in range(2 * SAVE_SECONDS):  # Another worker may have yet to save the use.
        if "Never" not in used_row.inner_text():
            break
        owner.page.wait_for_timeout(1000)
        owner.page.reload()
    expect(used_row).not_to_contain_text("Never")
    expect(idle_row).to_contain_text("Never")

    owner.submit("Revoke")
    owner.sees("The key twin is revoked")
    assert [each.http.get("/tools").status_code for each in (used, idle)] == [401, 200]
    owner.submit("Create key", name="next")
    expect(owner.page.locator("main")).not_to_contain_text("is revoked")


def test_functions_show_the_live_limits_and_the_count_of_usage(owner):
    admin = owner.new_agent(role="admin")
    admin.register("tier-price", fuel_limit=7_000_000, memory_limit_bytes=2**23)
    (function,) = admin.http.get("/functions").json()["data"]
    draft = guests.example("tier-price") | {"fuel_limit": 9_000_000, "activate": False}
    draft["module"] = base64.b64encode(draft["module"]).decode()
    del draft["name"]
    admin.http.post(f"/functions/{function['id']}/versions", json=draft).raise_for_status()
    for _ in range(2):
        admin.http.post("/tools/function__tier-price/call", json={"arguments": {"quantity": 1}})
    owner.open("functions")
    calls, _, _, fuel, memory = owner.page.locator("td.number").all_inner_texts()
    assert (calls, fuel, memory) == ("2", "7,000,000", "8 MiB")


def test_the_audit_has_names_beside_ids_and_no_python(owner):
    agent = owner.new_agent_on_page("scribe", agent="scribe")
    agent.ask("procedures/create", name="restock", description="", content="Count.")
    owner.open("settings")
    owner.page.check("[name=withhold_everything]")
    owner.submit("Save")
    owner.open("audit")
    expect(row(owner, "key.created")).to_contain_text("key scribe key_")
    expect(row(owner, "procedure.created")).to_contain_text("procedure restock")
    expect(row(owner, "workspace.updated")).to_contain_text(
        "fields withhold everything withhold everything yes"
    )
