"""`greenroom init`, `serve` and `demo`, as processes."""

import json
import os
import signal
import socket

import trio

import greenroom
from tests.support import guests
from tests.support.checkouts import register, together
from tests.support.servers import client, run_command, server_process


async def test_init_and_serve_take_their_options_from_the_environment(sqlite_url, tmp_path):
    variables = {"GREENROOM_DATABASE": sqlite_url, "GREENROOM_EMAIL": "owner@example.com"}
    limits = {"GREENROOM_LIMIT": "body_bytes=50,key_chars=9"}
    async with server_process(sqlite_url, env=os.environ | limits) as server:
        made = await run_command("init", "--json", env=os.environ | variables, cwd=tmp_path)
        keys = json.loads(made.stdout)
        assert keys.keys() == {"email", "password", "workspace_id", "master_key", "api_key"}
        assert keys["email"] == "owner@example.com"
        async with client(server.url, keys["api_key"]) as api:
            answer = await api.post("/datastores", json={"name": "stock"})
            assert answer.status_code == 201
            assert (await api.post("/datastores", content=b" " * 51)).status_code == 413
        server.process.send_signal(signal.SIGINT)
        assert await server.process.wait() == 0
        log = server.log.read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    [line] = [line for line in lines if line["request_id"] == answer.headers["x-request-id"]]
    assert (line["route"], line["status"]) == ("/datastores", 201)
    assert keys["api_key"] not in log


async def test_init_makes_a_private_database_here_and_refuses_a_repeat(tmp_path):
    first, again = [await run_command("init", cwd=tmp_path) for _ in range(2)]
    assert "export GREENROOM_KEY=" in first.stdout
    assert (tmp_path / "greenroom.db").stat().st_mode & 0o077 == 0
    assert (again.returncode, again.stdout, again.stderr.count("\n")) == (1, "", 1)


async def test_sigterm_lets_an_accepted_call_finish(sqlite_url):
    async with greenroom.open_runtime(sqlite_url) as runtime:
        key = (await runtime.init()).api_key
        await register(await runtime.workspace(), "slow", guests.spinner(), fuel_limit=5 * 10**9)

    async with (
        server_process(sqlite_url, "--limit", "run_ms=1000") as server,
        client(server.url, key) as api,
    ):

        async def terminate():
            for _ in range(2):  # Wrappers send one to the process and one to its group.
                await trio.sleep(0.3)
                server.process.terminate()

        await api.get("/tools")
        answer, _ = await together(api.post("/tools/function__slow/call"), terminate())
        assert answer.json()["error_code"] in ("timeout", "out_of_fuel")
        assert await server.process.wait() == 0


async def test_the_demo_balances_its_books_and_leaves_no_file(tmp_path):
    ended = await run_command("demo", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (ended.returncode, ended.stderr) == (0, "")
    marks = "".join(line for line in ended.stdout.split() if len(line) == 50)
    assert (marks.count("#"), marks.count(".")) == (50, 150)
    assert list(tmp_path.iterdir()) == []


async def test_a_mistake_gets_one_line(tmp_path):
    (tmp_path / "letter.txt").write_text("Not a database. " * 20)
    serve = ["serve", "--bind", "127.0.0.1:0"]
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nobody = f"postgresql://me:hush@127.0.0.1:{deaf.getsockname()[1]}/shop"
        for arguments, cause in [
            (["serf"], "serf"),
            (["serve", "--bind", f"127.0.0.1:{taken.getsockname()[1]}"], "in use"),
            ([*serve, "--limit", "fuel"], "NAME=NUMBER"),
            ([*serve, "--limit", "petrol=1"], "petrol"),
            ([*serve, "--database", nobody], "cannot be reached"),
            (["init", "--database", "shop.db"], "sqlite:///"),
            (["init", "--database", "sqlite:///letter.txt"], "not a database"),
        ]:
            ended = await run_command(*arguments, cwd=tmp_path)
            assert ended.returncode != 0
            [line] = ended.stderr.splitlines()
            assert cause in line
            assert "hush" not in line
