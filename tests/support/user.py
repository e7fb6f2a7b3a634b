"""rig as a user runs it: a process of its own, in a working directory of its own."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.model_server import ModelServer, Says
from tests.support.recordings import PINNED_DATA

ROOT = Path(__file__).parents[2]
OFFLINE = ("--tau2", "tau2-nvidia-26.3")
AIRLINE = ("--domain", "airline", *OFFLINE, "--no-preflight")
# In airline, doing nothing passes the first three of these, and fails the rest.
EASY, HARD = ("0", "1", "4"), ("8", "11", "12")


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def outcomes(self):
        return [episode["outcome"] for episode in self.json["episodes"]]

    def error(self, status):
        """The one clear error."""
        assert (self.status, self.err.count("\nerror: ") + self.err.startswith("error: ")) == (status, 1), self.err
        assert "Traceback" not in self.err.partition("error: ")[0]
        return self.err.partition("error: ")[2]


class User:
    def __init__(self, folder, patience=600):
        self._patience = patience
        self.folder, self.servers, self._started = Path(folder), [], []
        self.env = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(folder), "RIG_CLAIMS": str(folder)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start compiles rig again
        self.env |= {"RIG_TAU2_DATA": str(PINNED_DATA)} if PINNED_DATA.is_dir() else {}

    def start(self, *args, **popen):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | popen
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rig", *map(str, args)], cwd=self.folder, env=self.env, **streams
        )
        self._started.append(process)
        return process

    def finish(self, process):
        out, err = process.communicate(timeout=self._patience)
        return Result(process.returncode, out, err)

    def __call__(self, *args):
        return self.finish(self.start(*args))

    def run(self, *args, profile="model", out="runs/a"):
        """Airline on the offline pin, as JSON."""
        return self("run", "--profile", profile, *AIRLINE, "--out", out, "--json", *args)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def serve(self, respond, name="model", settings="", **server):
        """A server, and an endpoint profile for it."""
        self.servers.append(server := ModelServer(respond, **server))
        self.write(f"profiles/{name}.toml", f'engine = "endpoint"\nurl = "{server.url}"\nmodel = "{name}"\n{settings}')
        return server

    def journal(self, run="runs/a", event=None):
        path = self.folder / run / "journal.jsonl"
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return [each for each in map(json.loads, lines) if event in (None, each["event"])]

    def children(self):
        """Every living process that a rig of this user's started, orphans too."""
        ours, found = {process.pid for process in self._started}, []
        for process in psutil.process_iter(["environ", "status"]):
            alive = process.info["status"] != psutil.STATUS_ZOMBIE and process.pid not in ours
            if alive and (process.info["environ"] or {}).get("TMPDIR") == str(self.folder):
                found.append(process)
        return found

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        for server in self.servers:
            server.close()


def eventually(condition, seconds=120):
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.01)
    return result


def fresh_words(number):
    """A sentence unlike that of any other number."""
    return " ".join(f"word{number}x{place}" for place in range(8))


def chat(turns=1, agent=None, user=None, delay=0):
    """A model that talks for so many turns, and then stops as the user. `agent` and `user` may overrule it."""

    def respond(asked):
        special = agent if asked.role == "agent" else user
        if special and (reply := special(asked)) is not None:
            return reply
        return Says(
            "###STOP###" if asked.role == "user" and asked.turn >= turns else fresh_words(asked.turn), delay=delay
        )

    return respond
