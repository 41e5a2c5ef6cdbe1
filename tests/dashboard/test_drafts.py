"""No typed text is lost, and a page that is opened again says what is true by then."""

from playwright.sync_api import expect

from tests.support.browsing import PASSWORD, answer, second_tab


def write(owner, name):
    """Gives the page that edits a new procedure."""
    owner.open("procedures/new")
    owner.submit("Save and approve", name=name, content="Be kind.")
    return owner.page.url.removeprefix(f"{owner.home}/").partition("?")[0] + "/edit"


def test_a_form_outlives_the_login(owner):
    page = owner.page
    owner.open("settings")
    page.context.clear_cookies()
    owner.submit("Save", name="renamed")
    owner.submit("Log in", email=owner.email, password=PASSWORD)
    expect(page.locator("main [name=name]")).to_have_value("renamed")
    assert PASSWORD not in page.evaluate("JSON.stringify(sessionStorage)")

    # A login in another tab leaves this form with the token of the one before.
    login = {"email": owner.email, "password": PASSWORD}
    page.request.post(f"{owner.address}/dashboard/login", form=login, max_redirects=0)
    owner.submit("Save")
    owner.sees("What you typedrenamed")
    owner.follow("Open a fresh form")
    expect(page.locator("main [name=name]")).to_have_value("renamed")
    owner.submit("Save")
    owner.sees("Saved.")
    assert page.evaluate("sessionStorage.drafts") == "[]"


def test_two_drafts_are_kept_and_a_conflict_can_be_returned_to(owner):
    page, steps = owner.page, owner.page.locator("[name=content]")
    first, second = write(owner, "first"), write(owner, "second")
    for editor, text in ((first, "One."), (second, "Two.")):
        owner.open(editor)
        steps.fill(text)
    page.go_back()
    expect(steps).to_have_value("One.")

    other = second_tab(owner, first)
    other.fill("[name=content]", "Theirs.")
    answer(other, "Save and approve")
    owner.submit("Save and approve")
    expect(page.get_by_role("link", name="Open a fresh form")).to_be_visible()
    steps.fill("Theirs. One.")
    owner.open("audit")
    page.go_back()
    expect(steps).to_have_value("Theirs. One.")
    page.get_by_role("button", name="Discard draft").click()
    expect(steps).to_have_value("Theirs.")

    owner.open(second)
    expect(steps).to_have_value("Be kind.")
    page.get_by_role("button", name="Restore draft").click()
    expect(steps).to_have_value("Two.")


def test_a_new_keys_page_can_be_returned_to_and_tells_of_revoking(owner):
    page = owner.page
    owner.new_agent_on_page()
    secret = page.inner_text("#secret")
    owner.follow("Audit")
    page.go_back()
    assert page.inner_text("#secret") == secret and secret not in page.url
    other = second_tab(owner, "keys")
    other.on("dialog", lambda dialog: dialog.accept())
    answer(other, "Revoke")
    page.reload()
    owner.sees("The key support-bot is revoked")
    assert "Copy this key" not in page.content() and secret not in page.content()

    owner.open("../../workspaces")
    owner.submit("Make a new master key")
    owner.submit("Make a new master key")
    page.go_back()
    owner.sees("That master key is revoked")
