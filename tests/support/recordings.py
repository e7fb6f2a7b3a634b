"""Real tau2 conversations, read in place, and a model that replays them."""

import csv
import gzip
import json
import os
import re
from functools import cache
from pathlib import Path

from tests.support.model_server import Says

SHARED = Path(os.environ.get("RIG_TEST_DATA") or Path(__file__).parents[3] / "shared")
RECORDINGS = SHARED / "recordings"
PINNED_DATA = SHARED / "tau2-1.0.1"
MISSING = f"the tau2 recordings are not at {SHARED}; RIG_TEST_DATA names their folder"


def table(name):
    if not RECORDINGS.is_dir():
        return []
    with (RECORDINGS / name).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def files(agent=None):
    return [row["file"] for row in table("sources.tsv") if agent in (None, row["agent_implementation"])]


@cache
def expected(file):
    return {row["task_id"]: row for row in table("expected.tsv") if row["file"] == file}


@cache
def load(file):
    return json.loads(gzip.decompress((RECORDINGS / file).read_bytes()))


def simulations(file):
    return {simulation["task_id"]: simulation for simulation in load(file)["simulations"]}


def domain(file):
    return file.partition("-")[0]


def as_said(message):
    calls = [(call["name"], call["arguments"], call["id"]) for call in message.get("tool_calls") or []]
    return Says(message.get("content"), calls, tokens=(message.get("usage") or {}).get("completion_tokens") or 20)


class Replay:
    """Answers each request with the recording's next message.

    An agent's request does not say which task it is, so the user's first message gets a tag that does.
    Telecom's tasks share scenarios, and are told apart by `order`, the order in which they will be played.
    """

    def __init__(self, file, order=None, delay=0):
        self._simulations, self._delay = simulations(file), delay
        self._ids, self._waiting = list(self._simulations), list(order or self._simulations)
        pinned = PINNED_DATA / "domains" / domain(file) / "tasks.json"
        tasks = json.loads(pinned.read_bytes()) if pinned.exists() else load(file)["tasks"]
        self._scenarios = {task["id"]: _phrases(task["user_scenario"]["instructions"]) for task in tasks}
        self._by_order = not pinned.exists()

    def __call__(self, asked):
        if asked.role == "judge":  # only `tau2 run` asks one; passing everything equals rig's having none
            return json.dumps({"results": [{"expectedOutcome": "", "reasoning": "", "metExpectation": True}]})
        is_opening = asked.role == "user" and asked.turn == 0
        task = self._opening(asked) if is_opening else self._ids[_tag(asked)]
        speaker = "user" if asked.role == "user" else "assistant"
        own = [message for message in self._simulations[task]["messages"][1:] if message["role"] == speaker]
        reply = as_said(own[asked.turn]) if asked.turn < len(own) else Says("###STOP###")
        if is_opening:
            reply.content = f"{reply.content or ''} [case {self._ids.index(task)}]"
        reply.delay = self._delay
        return reply

    def _opening(self, asked):
        if self._by_order:
            return self._waiting.pop(0)
        prompt = " ".join(asked.messages[0]["content"].split())
        matches = [task for task in self._waiting if all(phrase in prompt for phrase in self._scenarios[task])]
        return max(matches, key=lambda task: sum(map(len, self._scenarios[task])))


def _phrases(instructions):
    return [" ".join(text.split()) for text in instructions.values() if text]


def _tag(asked):
    found = (re.search(r"\[case (\d+)\]$", message.get("content") or "") for message in asked.messages)
    return int(next(filter(None, found))[1])
