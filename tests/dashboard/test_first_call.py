"""A newcomer's first call, with nothing but `/docs`."""

import json
import subprocess


def test_the_page_leads_to_a_key_and_to_a_command_that_works_with_it(owner):
    page = owner.page
    page.goto(f"{owner.address}/docs/")
    command = page.inner_text("#first-command")
    page.get_by_role("link", name="Open the dashboard").click()
    page.get_by_role("link", name="Keys", exact=True).click()
    page.select_option("[name=role]", "admin")
    owner.submit("Create key", name="first")

    pasted = command.replace("mk_live_…", page.inner_text("#secret"))
    answer = subprocess.run(["sh", "-c", pasted], capture_output=True, check=True).stdout
    assert json.loads(answer)["data"]["role"] == "admin"
