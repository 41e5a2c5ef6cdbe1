"""An answer in Review is exactly what the person meant."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browsing import answer, second_tab

STEPS = "".join(f"Step {number}: count the mugs on shelf {number}.\n" for number in range(400))


def approved_procedure(owner, agent, content="Count."):
    created = agent.ask("procedures/create", name="restock", description="", content=content)
    owner.open("review")
    owner.submit("Approve")
    return {"procedure_id": created["procedure"]["procedure_id"]}


def test_a_quick_second_key_does_not_overturn_the_first(owner):
    agent = owner.new_agent()
    agent.remember("My bank PIN is 4821.", "My bank PIN is 1234.")
    owner.open("review")
    owner.slow_down()
    with owner.page.expect_navigation():
        owner.page.keyboard.type("jra", delay=40)
    owner.sees("1 rejected.")
    assert agent.memories() == []


def test_an_old_tab_cannot_approve_what_was_rejected_but_the_rejected_tab_can(owner):
    agent = owner.new_agent()
    agent.remember("I drink tea.")
    owner.open("review")
    answer(second_tab(owner, "review"), "Reject")
    owner.slow_down()
    owner.submit("Approve")
    owner.sees("A memory was rejected since it was shown.")
    assert agent.memories() == []
    owner.open("review?rejected=1")
    owner.submit("Approve")
    assert agent.memories() == ["I drink tea."]


@pytest.mark.parametrize("happened", ["rejected", "retired"])
def test_an_old_tab_cannot_approve_a_procedure(owner, happened):
    agent = owner.new_agent(agent="bot")
    this = approved_procedure(owner, agent)
    agent.ask("procedures/update", **this, content="Guess.")
    owner.open("review")
    if happened == "rejected":
        answer(second_tab(owner, "review"), "Reject")
    else:
        agent.ask("procedures/retire", **this)
    owner.slow_down()
    owner.submit("Approve")
    owner.sees(f"A procedure was {happened} since it was shown.")
    assert agent.ask("procedures/get", **this)["procedure"]["content"] == "Count."


def test_all_that_differs_is_shown_and_the_rest_is_folded(owner):
    agent = owner.new_agent(agent="bot")
    this = approved_procedure(owner, agent, STEPS)
    first = STEPS.replace("shelf 200.", "shelf nine.").replace("\n", "\r\n")
    agent.ask("procedures/update", **this, content=first, visibility="team")
    agent.ask("procedures/update", **this, name="recount")
    owner.open("review")
    owner.sees(re.compile(r"was private to bot,\s+and is now for the whole team"))
    assert owner.page.locator("ins:visible").all_inner_texts() == ["recount", "nine"]
    assert "Step 100:" not in owner.page.inner_text("main")
    owner.page.get_by_text("Unchanged text").first.click()
    assert "Step 100:" in owner.page.inner_text("main")
    owner.page.get_by_text("Earlier proposal: version 2").click()
    assert owner.page.locator("ins:visible").all_inner_texts() == ["recount", "nine", "nine"]


def test_a_rejected_version_stays_under_rejected_when_another_is_written(owner):
    agent = owner.new_agent(agent="bot")
    this = approved_procedure(owner, agent)
    for content in ("Guess.", "Weigh."):
        agent.ask("procedures/update", **this, content=content)
        owner.open("review")
        owner.submit("Reject")
    owner.open("review?rejected=1")
    assert owner.page.locator("ins").all_inner_texts() == ["Weigh", "Guess"]
    owner.submit("Approve")
    owner.sees("A later version is approved")
    expect(owner.page.get_by_role("button", name="Approve", exact=True)).to_have_count(0)


def test_rejecting_an_edit_serves_the_approved_text_again(owner):
    agent = owner.new_agent()
    (id,) = agent.remember("I drink tea.")
    owner.open("review")
    owner.submit("Approve")
    agent.ask("memories/update", memory_id=id, content="I drink gin.")
    owner.open("review")
    owner.sees("the approved text is served again")
    owner.slow_down()
    owner.submit("Reject")
    assert agent.memories() == ["I drink tea."]
    owner.open("review?rejected=1")
    owner.submit("Approve")
    assert agent.memories() == ["I drink gin."]
    owner.sees("Nothing is rejected")


def test_a_refusal_is_in_sight_and_keeps_the_ticks_that_hold(owner):
    agent = owner.new_agent()
    ids = agent.remember(*(f"I own {number} mugs." for number in range(25)))
    owner.open("review")
    owner.page.check("[data-all]")
    agent.ask("memories/update", memory_id=ids[20], content="I own none.")
    last = owner.page.locator(".item").last
    last.scroll_into_view_if_needed()
    owner.slow_down()
    owner.submit("Approve ticked")
    expect(owner.page.get_by_role("alert")).to_be_in_viewport()
    expect(last).to_be_in_viewport()
    expect(owner.page.locator(".item :checked")).to_have_count(24)
    owner.submit("Approve ticked")
    assert [text for text in agent.memories() if "unverified" in text] == [
        "[unverified] I own none."
    ]


def test_an_old_rejected_tab_does_not_undo_a_correction(owner):
    agent = owner.new_agent()
    (id,) = agent.remember("I drink gin.")
    owner.open("review")
    owner.submit("Reject")
    owner.open("review?rejected=1")
    other = second_tab(owner, f"memories/{id}")
    other.fill("[name=content]", "I drink tea.")
    answer(other, "Save correction")
    owner.submit("Approve")
    assert agent.memories() == ["[unverified] I drink tea."]
    owner.sees("has changed since it was shown")
    owner.submit("Approve")
    assert agent.memories() == ["I drink gin."]


def test_an_old_tab_does_not_undo_a_version_that_was_approved_meanwhile(owner):
    agent = owner.new_agent(agent="bot")
    this = approved_procedure(owner, agent)
    for content in ("Weigh.", "Guess."):
        agent.ask("procedures/update", **this, content=content)
    owner.open("review")
    owner.submit("Reject")
    owner.open("review?rejected=1")
    answer(second_tab(owner, "review"), "Approve")
    owner.submit("Approve")
    assert agent.ask("procedures/get", **this)["procedure"]["content"] == "Weigh."
    owner.sees("had another version approved")
    assert owner.page.locator("del").all_inner_texts() == ["Weigh"]


def test_going_back_ticks_nothing_that_the_person_did_not(owner):
    owner.new_agent().remember("One", "Two", "Three")
    owner.open("review")
    owner.page.locator("[name=item]").first.check()
    owner.submit("Approve ticked")
    owner.page.go_back()
    expect(owner.page.locator(".item")).to_have_count(2)
    expect(owner.page.locator(".item :checked")).to_have_count(0)
