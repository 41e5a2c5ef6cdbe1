"""Sign-up, login, the cookie and its CSRF token."""

import pytest
import trio

from greenroom.runtime.access.accounts import LOGIN_MS, THROTTLE_MS
from greenroom.runtime.ids import now_ms
from tests.support.access import data_of, refusal
from tests.support.marks import sqlite_only
from tests.support.seams import access_with, open_in
from tests.support.servers import client, server_process, serving

SIGNUP, LOGIN = "/api/v2/account/signup", "/api/v2/account/login"
CSRF, MASTER_KEY = "/api/v2/account/csrf-token", "/api/v2/account/master-key"
ANN = {"email": "ann@example.com", "password": "correct horse"}


@pytest.fixture
async def browser(runtime):
    """Has just signed up."""
    async with serving(runtime, open_signup=True) as url, client(url) as opened:
        await data_of(opened, "account/signup", **ANN)
        yield opened


async def csrf_header(browser):
    data = (await browser.get(CSRF)).json()["data"]
    assert data["header_name"] == "x-csrf-token"
    return {"x-csrf-token": data["csrf_token"]}


def failure(response):
    return response.status_code, response.json()["error"]["code"]


async def test_sign_up_leads_to_a_workspace_and_a_master_key(browser, runtime):
    async def new_master():
        response = await browser.post(MASTER_KEY, headers=await csrf_header(browser))
        return await runtime.authenticate(response.json()["data"]["secret"])

    first = await new_master()
    assert [workspace.name for workspace in (await first.workspaces.list()).data] == ["default"]
    second = await new_master()
    assert await refusal(first.whoami()) == "unauthenticated"
    assert (await second.whoami()).role == "master"
    assert await refusal(second.account.create_master_key()) == "forbidden"


@sqlite_only
async def test_sign_up_refuses_bad_details(browser):
    for details, status, field in [
        (ANN | {"email": " ANN@Example.com"}, 409, "email"),
        (ANN | {"email": "bob"}, 422, "email"),
        ({"email": "bob@example.com", "password": "seven77"}, 422, "password"),
        ({"email": "bob@example.com", "password": "x" * 1025}, 422, "password"),
    ]:
        response = await browser.post(SIGNUP, json=details)
        assert (response.status_code, response.json()["error"]["field"]) == (status, field)
        assert details["password"] not in response.text


@sqlite_only
async def test_a_mounted_app_takes_no_sign_up_even_when_empty(url):
    async with client(url) as visitor:
        assert failure(await visitor.post(SIGNUP, json=ANN)) == (403, "forbidden")


async def test_a_loopback_server_takes_one_sign_up_and_only_from_its_own_machine(sqlite_url):
    async with server_process(sqlite_url) as server, client(server.url) as visitor:
        for relayed in [
            {"host": "shop.example.com"},
            {"x-forwarded-for": "203.0.113.9"},
            {"forwarded": "for=203.0.113.9"},
            {"origin": "https://elsewhere.example"},
        ]:
            assert (await visitor.post(SIGNUP, json=ANN, headers=relayed)).status_code == 403
        statuses = []

        async def sign_up(email):
            statuses.append((await visitor.post(SIGNUP, json=ANN | {"email": email})).status_code)

        async with trio.open_nursery() as nursery:
            for number in range(3):
                nursery.start_soon(sign_up, f"racer{number}@example.com")
        await sign_up("late@example.com")
        assert sorted(statuses) == [200, 403, 403, 403]


@sqlite_only
async def test_the_cookie_is_kept_from_scripts_other_sites_and_plain_http(browser):
    for headers, secure in [({}, False), ({"x-forwarded-proto": "https"}, True)]:
        response = await browser.post(LOGIN, json=ANN, headers=headers)
        value, *attributes = response.headers["set-cookie"].split("; ")
        assert {"HttpOnly", "SameSite=Lax"} <= set(attributes)
        assert ("Secure" in attributes) == secure
        assert value.partition("=")[2] not in response.text


@sqlite_only
async def test_a_write_with_the_cookie_needs_that_logins_token(browser):
    earlier = await csrf_header(browser)
    await data_of(browser, "account/login", **ANN)
    for route in (MASTER_KEY, "/api/v2/account/logout"):
        for headers in ({}, {"x-csrf-token": ""}, {"x-csrf-token": "guess"}, earlier):
            assert failure(await browser.post(route, headers=headers)) == (403, "csrf_failed")
    for headers in ({"origin": "https://elsewhere.example"}, {"sec-fetch-site": "same-site"}):
        assert failure(await browser.post(LOGIN, json=ANN, headers=headers)) == (403, "csrf_failed")
    assert (await browser.post(MASTER_KEY, headers=await csrf_header(browser))).is_success


@sqlite_only
async def test_a_login_ends_on_the_server_at_logout_or_expiry(browser, clock):
    other = {"cookie": f"greenroom_login={browser.cookies['greenroom_login']}"}
    await data_of(browser, "account/login", **ANN)
    copied = {"cookie": f"greenroom_login={browser.cookies['greenroom_login']}"}
    await browser.post("/api/v2/account/logout", headers=await csrf_header(browser))
    assert not browser.cookies
    assert (await browser.get(CSRF, headers=copied)).status_code == 401
    assert (await browser.get(CSRF, headers=other)).status_code == 200
    clock.at_ms = now_ms() + LOGIN_MS
    assert (await browser.get(CSRF, headers=other)).status_code == 401


FEW_GUESSES = access_with(failed_logins=2)


@pytest.mark.environment(access=FEW_GUESSES)
async def test_failed_logins_are_throttled_across_servers(browser, database_url, clock):
    answers = {"ann@example.com": [], "nobody@example.com": []}

    async def guess(email):
        response = await browser.post(LOGIN, json={"email": email, "password": "a guess"})
        answers[email].append((response.status_code, response.json()["error"]["message"][:20]))

    await data_of(browser, "account/login", **ANN)  # A success does not count.
    async with trio.open_nursery() as nursery:
        for email in [*answers] * 5:
            nursery.start_soon(guess, email)
    known, unknown = map(sorted, answers.values())
    assert [status for status, _ in known] == [401, 401, 429, 429, 429]
    assert known == unknown

    locked = await browser.post(LOGIN, json=ANN | {"email": "ANN@example.com"})
    assert failure(locked) == (429, "rate_limited")
    assert 0 < int(locked.headers["retry-after"]) <= 300
    assert (await browser.get(CSRF)).is_success
    async with open_in(database_url, access=FEW_GUESSES) as other:
        assert await refusal(other.accounts.login(**ANN)) == "rate_limited"
    clock.at_ms = now_ms() + THROTTLE_MS
    await data_of(browser, "account/login", **ANN)


@sqlite_only
async def test_the_owner_can_act_for_a_person(runtime, keys):
    owner = await runtime.resume((await runtime.accounts.login(keys.email, keys.password)).secret)
    ann = (await owner.workspace(keys.workspace_id)).for_person("ann")
    assert (await ann.whoami()).subject == {"type": "user", "id": "ann"}
    assert await refusal(ann.account.get()) == "forbidden"
    await owner.account.logout()
    assert await refusal(ann.whoami()) == "unauthenticated"
