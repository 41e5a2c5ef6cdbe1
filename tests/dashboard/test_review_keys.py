"""A key in Review reaches only an item that the person has seen, and a slip can be undone."""

import pytest
from playwright.sync_api import expect

from tests.support.browsing import MARKUP, Till
from tests.support.remembering import INJECTION


def press(owner, keys):
    """The first answer among the keys loads a new page."""
    with owner.page.expect_navigation():
        owner.page.keyboard.type(keys)


def focused(owner):
    return owner.page.locator(".item:focus-within")


def test_the_focus_passes_over_what_arrived_meanwhile(owner):
    agent = owner.new_agent()
    agent.remember("One", "Two")
    owner.open("review")
    owner.page.keyboard.type("j")
    agent.remember(INJECTION)
    press(owner, "a")
    expect(focused(owner)).to_contain_text("Two")
    press(owner, "a")
    expect(focused(owner)).to_have_count(0)
    assert agent.memories() == ["One", "Two"]


def test_nothing_has_the_focus_if_the_next_item_has_changed(owner):
    agent = owner.new_agent()
    _, next_id, _ = agent.remember("One", "Two", "Three")
    owner.open("review")
    agent.ask("memories/update", memory_id=next_id, content="Twenty")
    press(owner, "ja")
    expect(focused(owner)).to_have_count(0)


def test_the_last_call_hands_the_focus_to_the_memory_that_followed_it(owner):
    till = Till(owner)
    till.agent.remember("One")
    till.ask(cents=50_000, to=MARKUP)
    owner.open("review")
    till.agent.remember(INJECTION)
    press(owner, "ja")
    expect(focused(owner)).to_contain_text("One")
    notice = owner.page.get_by_role("status")
    for quoted in ("refund", "50000", "<img src=x"):
        expect(notice).to_contain_text(quoted)


def test_moves_and_ticks_count_while_an_answer_is_on_its_way(owner):
    agent = owner.new_agent()
    agent.remember("One", "Two", "Three", "Four")
    owner.open("review")
    agent.remember(INJECTION)
    owner.slow_down(delay_ms=1000)
    press(owner, "jajxj")
    expect(focused(owner)).to_contain_text("Four")
    expect(owner.page.locator(".item:has(:checked)")).to_contain_text(["Three"])


@pytest.mark.parametrize("verdict", ["Approve", "Reject"])
def test_the_notice_quotes_memories_and_procedures(owner, verdict):
    agent, notice = owner.new_agent(agent="bot"), owner.page.get_by_role("status")
    agent.ask("procedures/create", name="restock", description="", content="Count.")
    agent.remember(MARKUP, "Two")
    owner.open("review")
    owner.submit(verdict)
    expect(notice).to_contain_text("restock: Count.")
    owner.page.check("[data-all]")
    owner.submit(f"{verdict} ticked")
    expect(notice.get_by_role("listitem")).to_contain_text([MARKUP, "Two"])
    expect(notice.get_by_role("button")).to_have_count(1 if verdict == "Approve" else 0)


def test_an_approval_is_taken_back_from_the_notice_or_the_memorys_page(owner):
    agent = owner.new_agent()
    agent.remember(INJECTION)
    owner.open("review")
    owner.submit("Approve")
    assert agent.memories() == [INJECTION]
    owner.submit("Take back")
    expect(owner.page.get_by_role("status")).to_contain_text(INJECTION)
    expect(owner.page.locator(".item")).to_contain_text("Its approval was taken back.")
    assert agent.memories() == []

    owner.submit("Approve")
    owner.follow(INJECTION)
    owner.submit("Take back the approval")
    assert agent.memories() == []


def test_an_old_notice_takes_back_no_later_text(owner):
    agent = owner.new_agent()
    (id,) = agent.remember("I drink tea.")
    owner.open("review")
    owner.submit("Approve")
    agent.ask("memories/update", memory_id=id, content="I drink gin.")
    owner.submit("Take back")
    owner.sees("has changed since it was shown")
    assert agent.memories() == ["[unverified] I drink gin."]
