"""Keys and their rules, and what the Functions and Audit pages say of their work."""

import base64
import json

import pytest
from playwright.sync_api import expect

from greenroom.actors.access.key_uses import SAVE_SECONDS
from greenroom.http.dashboard.rights import Catalog
from tests.support import guests
from tests.support.browsing import Agent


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
    assert [each["name"] for each in till.get("/datastores").json()["data"]] == ["stock"]
    owner.sees("Only these tools: function__tier-price. Not these datastores: payroll.")


def test_a_key_that_only_calls(owner):
    owner.new_agent("builder", role="admin").register("tier-price")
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
    used, idle = owner.new_agent("twin"), owner.new_agent("twin")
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
    assert (calls, fuel, memory) == ("2", "7,000,000", "8,388,608 bytes")


def test_the_audit_has_names_beside_ids_and_no_python(owner):
    agent = owner.new_agent("scribe", agent="scribe")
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
