"""Replacing a password, in person or from the command line."""

import pytest

from greenroom import GreenroomError
from greenroom.actors.access.tuning import AccessTuning
from tests.support.seams import open_in, storage_that
from tests.support.servers import run_command

EMAIL, PASSWORD = "ann@example.com", "correct horse"


async def test_the_operator_lets_a_locked_out_owner_back_in(database_url, runtime):
    login = await runtime.accounts.signup(EMAIL, PASSWORD)
    bystander = await runtime.accounts.signup("bob@example.com", PASSWORD)
    owner = await runtime.resume(login.secret)
    for _ in range(AccessTuning.failed_logins):
        with pytest.raises(GreenroomError, match="current password is wrong"):
            await owner.account.change_password("a guess", "a new password")
    with pytest.raises(GreenroomError, match="Too many"):
        await runtime.accounts.login(EMAIL, PASSWORD)

    done = await run_command("reset-password", "--email", EMAIL.upper(), "--database", database_url)
    await runtime.accounts.login(EMAIL, done.stdout.strip())
    with pytest.raises(GreenroomError, match="is wrong"):
        await runtime.accounts.login(EMAIL, PASSWORD)
    with pytest.raises(GreenroomError, match="not logged in"):
        await owner.account.get()
    await runtime.resume(bystander.secret)
    with pytest.raises(GreenroomError, match="No account has the address"):
        await runtime.reset_password("nobody@example.com")


async def test_a_login_under_way_does_not_outlive_its_password(database_url, runtime):
    await runtime.accounts.signup(EMAIL, PASSWORD)
    begun = []

    async def reset_after_the_check(step, *_):
        if begun and step == "begin":
            begun.append(step)
            if len(begun) == 3:  # The attempt has been counted, and the password verified.
                await runtime.reset_password(EMAIL)

    async with open_in(database_url, storage=storage_that(reset_after_the_check)) as other:
        begun.append("watching")
        with pytest.raises(GreenroomError, match="is wrong"):
            await other.accounts.login(EMAIL, PASSWORD)
