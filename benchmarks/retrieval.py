"""How well search finds the evidence for LoCoMo's questions, and paraphrases, over HTTP.

python benchmarks/retrieval.py locomo10.json [flags of `greenroom serve`]
"""

import json
import re
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from statistics import mean

import httpx
import trio
from rig import HERE, fresh_database, server_process

import greenroom

TURN_ID = re.compile(r"D:?(\d+):(\d+)")  # Lenient, since a few of the labels are malformed.
ADVERSARIAL = 5  # The category of questions that have no answer.


class Memories:
    def __init__(self, client):
        self._client = client

    async def _send(self, path, body=None):
        response = await self._client.request("POST" if body else "GET", path, json=body)
        assert response.is_success, response.text
        return response.json()["data"]

    async def add(self, user, session, messages):
        """Stores each message as it is, and returns the task's id once that is done."""
        body = {"mode": "verbatim", "user_id": user, "session_id": session, "messages": messages}
        task_id = (await self._send("/memories/add", body))["task_id"]
        while (task := (await self._send(f"/tasks/{task_id}"))["task"])["status"] != "succeeded":
            assert task["status"] != "failed", task
            await trio.sleep(0.02)
        return task_id

    async def search(self, user, query, top_k):
        """The task and message from which each hit came."""
        body = {"memory_type": "user", "query": query, "top_k": top_k}
        found = await self._send("/memories/search", body | ({"user_id": user} if user else {}))
        sources = [hit["record"]["source"] for hit in found["hits"]]
        return found["method"], [(each["task_id"], each["message_index"]) for each in sources]


@asynccontextmanager
async def served_memories(database, key, flags):
    """Yields a client of a new server, and that server's process id."""
    async with server_process(database, *flags) as server:
        headers = {"authorization": f"Bearer {key}"}
        url = f"{server.url}/api/v2"
        async with httpx.AsyncClient(base_url=url, headers=headers, timeout=120) as client:
            yield Memories(client), server.process.pid


async def first_key(database):
    async with greenroom.open_runtime(database) as runtime:
        return (await runtime.init()).api_key


def sessions(sample):
    """Each session's name, and its messages by the ids of their turns."""
    conversation = sample["conversation"]
    for name, turns in conversation.items():
        if re.fullmatch(r"session_\d+", name):
            when = datetime.strptime(conversation[f"{name}_date_time"], "%I:%M %p on %d %B, %Y")
            said = {"role": "user", "timestamp": int(when.replace(tzinfo=UTC).timestamp() * 1000)}
            messages = [said | {"name": turn["speaker"], "content": turn["text"]} for turn in turns]
            yield name, dict(zip(turn_ids(turn["dia_id"] for turn in turns), messages, strict=True))


def turn_ids(labels):
    return [(int(session), int(turn)) for session, turn in TURN_ID.findall(" ".join(labels))]


async def evidence_recalls(memories, sample):
    user, turns, recalls, methods = sample["sample_id"], {}, [], set()
    for session, messages in sessions(sample):
        task = await memories.add(user, session, list(messages.values()))
        turns.update({(task, index): turn for index, turn in enumerate(messages)})
    for question in sample["qa"]:
        if question["category"] != ADVERSARIAL and (wanted := set(turn_ids(question["evidence"]))):
            method, hits = await memories.search(user, question["question"], 10)
            recalls.append(len(wanted & {turns[hit] for hit in hits}) / len(wanted))
            methods.add(method)
    print(f"{user}: {mean(recalls):.1%} over {len(recalls)} questions ({', '.join(methods)})")
    return recalls


async def paraphrases_found(memories):
    cases = json.loads((HERE.parent / "tests/knowledge/paraphrases.json").read_text())["cases"]
    facts = [{"role": "user", "content": case["fact"]} for case in cases]
    task = await memories.add("paraphrases", "facts", facts)
    answers = [await memories.search("paraphrases", case["question"], 3) for case in cases]
    return mean((task, index) in hits for index, (_, hits) in enumerate(answers))


async def main(samples, flags):
    with fresh_database(None) as database:
        async with served_memories(database, await first_key(database), flags) as (memories, _):
            recalls = [r for sample in samples for r in await evidence_recalls(memories, sample)]
            print(f"Mean evidence recall@10: {mean(recalls):.1%} over {len(recalls)} questions")
            print(f"Paraphrases in the top 3: {await paraphrases_found(memories):.0%}")


def arguments(usage):
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(usage)
    return json.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2:]


if __name__ == "__main__":
    trio.run(main, *arguments(__doc__))
