"""Runs rig and a `tau2` command side by side on the same replayed conversations.

.venv/bin/python scripts/benchmark.py --tau2 PATH/.venv/bin/tau2 [--source PIN_OR_PATH] [PART...]
"""

import argparse
import asyncio
import json
import resource
import shlex
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from rig.profiles.loading import load_profile
from rig.runner.order import choose_tasks
from rig.schema.chat import Request
from rig.schema.episode import Task
from rig.schema.profile import Profile, RunOptions, Sampling
from rig.servers.model import ModelClient
from rig.servers.pool import ServerPool
from tests.support import recordings
from tests.support.cluster import Cluster
from tests.support.tiny_model import write_tiny_model
from tests.support.user import ROOT, User

PLAYED = {
    "airline": "airline-sonnet45-aide.json.gz",
    "retail": "retail-gpt41-sierra.json.gz",
    "telecom": "telecom-gpt41-sierra.json.gz",
    "loops": "airline-gptoss120b-langchain.json.gz",
}


@dataclass
class Cost:
    cpu: float = 0
    wall: float = 0


@contextmanager
def costed():
    """The CPU of every process that the body starts. The replay server is a thread of this one, and is left out."""
    cost, began, before = Cost(), time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    yield cost
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost.cpu, cost.wall = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, time.monotonic() - began


def run_tau2(user, command, *args, url="http://127.0.0.1:9/v1"):
    offline = {"OPENAI_API_BASE": url, "OPENAI_API_KEY": "none", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run(
        [*shlex.split(command), *map(str, args)],
        cwd=user.folder,
        env=user.env | offline,
        check=True,
        capture_output=True,
    )


def play_tau2(user, command, file):
    tasks = [task["id"] for task in recordings.load(file)["tasks"] if task["id"] in recordings.simulations(file)]
    server, saved = user.serve(recordings.Replay(file, tasks)), user.folder / f"tau2-{time.monotonic_ns()}"
    models = ("--agent-llm", "openai/model", "--user-llm", "openai/model", "--max-concurrency", 1)
    with costed() as cost:
        run_tau2(
            user,
            command,
            "run",
            "--domain",
            recordings.domain(file),
            *models,
            "--save-to",
            saved,
            "--task-ids",
            *tasks,
            url=server.url,
        )
    simulations = json.loads((saved / "results.json").read_bytes())["simulations"]
    return cost, server.requests, {each["task_id"]: (each["reward_info"] or {}).get("reward") for each in simulations}


def play_rig(user, source, file, *args, delay=0):
    tasks = [task.id for task in choose_tasks([Task(id=task) for task in recordings.simulations(file)], RunOptions())]
    server = user.serve(recordings.Replay(file, tasks, delay), settings="slots = 8")
    options = (
        "--domain",
        recordings.domain(file),
        "--tasks",
        ",".join(tasks),
        "--tau2",
        source,
        "--no-preflight",
        "--json",
    )
    with costed() as cost:
        result = user("run", "--profile", "model", *options, *args)
    return cost, server.requests, {each["task"]: each["reward"] for each in result.json["episodes"]}


def idle_milliseconds(requests):
    return 1000 * median(after.began - before.ended for before, after in pairwise(requests))


def contents(requests):
    sent = (
        [each.body.get(key) for key in ("messages", "tools", "tool_choice", "temperature", "seed")]
        for each in requests
        if each.role != "judge"
    )
    return Counter(json.dumps(each) for each in sent)


def side_by_side(user, options, part):
    """Copies of rig take turns, so that other load affects them alike. The median run of each counts."""
    file, roots = PLAYED[part], {"rig": ROOT} | {str(root): root.resolve() for root in options.against}
    played = {name: [] for name in roots}
    for _ in range(1 + options.repeats):
        for place, (name, root) in enumerate(roots.items()):
            folder = user.folder / f"copy-{place}"  # an older rig cannot read a newer one's pins
            folder.mkdir(exist_ok=True)
            with closing(User(folder)) as own:
                own.env["PYTHONPATH"] = str(root)
                played[name].append(play_rig(own, options.source, file))
    # The first run warms the caches.
    played = {name: sorted(runs[1:], key=lambda run: run[0].cpu) for name, runs in played.items()}
    theirs, ours = play_tau2(user, options.tau2, file), played["rig"][options.repeats // 2]
    print(f"{part}: {len(ours[2])} episodes")
    for name, runs in {"tau2": [theirs], **played}.items():
        cost, requests, _ = runs[len(runs) // 2]
        print(
            f"  {name:4}  CPU {cost.cpu:5.1f} s ({runs[0][0].cpu:.1f} to {runs[-1][0].cpu:.1f})"
            f"  wall {cost.wall:5.1f} s  {len(requests)} calls  idle {idle_milliseconds(requests):.1f} ms"
        )
    same_rewards = sum(theirs[2].get(task) == reward for task, reward in ours[2].items())
    same_requests = (contents(theirs[1]) & contents(ours[1])).total()
    print(
        f"  CPU 1/{theirs[0].cpu / ours[0].cpu:.1f}; {same_rewards} same rewards; {same_requests} of rig's requests are"
        " tau2's"
    )


def slots(user, options):
    """From the first request to the last reply, on a server that takes half a second for each."""
    throughput = {}
    for count, amount in ((1, ("--limit", 10)), (8, ("--trials", 4))):
        _, requests, _ = play_rig(user, options.source, PLAYED["airline"], "--concurrency", count, *amount, delay=0.5)
        throughput[count] = len(requests) / (max(each.ended for each in requests) - requests[0].began)
    print(f"slots: 8 give {throughput[8] / throughput[1]:.2f} times the throughput of 1")


def nodes(user, options):
    """Four Ray nodes against one, on a server that takes half a second for each reply."""
    with closing(Cluster(user)) as cluster:
        for _ in range(4):
            cluster.add_node()
        alone = play_rig(user, options.source, PLAYED["airline"], delay=0.5)
        spread = play_rig(user, options.source, PLAYED["airline"], "--cluster", cluster.address, delay=0.5)
    print(
        f"nodes: 1 took {alone[0].wall:.0f} s and 4 took {spread[0].wall:.0f} s, start-up included:"
        f" {alone[0].wall / spread[0].wall:.2f} times as fast"
    )
    print(f"  the same rewards: {alone[2] == spread[2]}")


def shared_start(first, second):
    return next(
        (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )


def prefill(user, options):
    """Four recorded conversations' requests, in order, on a real llama-server with one slot."""
    tasks = ",".join(list(recordings.simulations(PLAYED["airline"]))[:4])
    asked = play_rig(user, options.source, PLAYED["airline"], "--tasks", tasks)[1]
    requests = [Request(each.role, each.messages, each.body.get("tools")) for each in asked]

    async def processed(profile):
        pool, floor, total, seen = ServerPool(), 0, 0, []
        async with pool.open([profile], wait=False):
            server = (await pool.load({"agent": profile}, lambda name: user.folder / f"{name}.log"))["agent"]
            for request in requests:
                prompt = await server.api.json(
                    "/apply-template", {"messages": request.messages, "tools": request.tools or []}
                )
                tokens = (await server.api.json("/tokenize", {"content": prompt["prompt"], "parse_special": True}))[
                    "tokens"
                ]
                floor += len(tokens) - max((shared_start(tokens, each) for each in seen), default=0)
                seen.append(tokens)
                call = await ModelClient(server).generate(request, Sampling(max_tokens=1))
                total += call.meter.prefill_tokens
        return floor, total

    for kind in ("dense", "hybrid"):
        weights = write_tiny_model(user.folder / f"{kind}.gguf", hybrid=kind == "hybrid", context=32768)
        profile = Profile(
            name=kind, weights=str(weights), template=load_profile("smoke").template, context=32768, gpu_layers=0
        )
        floor, total = asyncio.run(processed(profile))
        print(
            f"prefill, {kind}: {total:,} tokens in {len(requests)} requests, {total / floor - 1:.1%} above the floor of"
            f" {floor:,}"
        )


def rescoring(user, options):
    """The 50 recorded airline conversations, eight times over."""
    results = recordings.load(PLAYED["airline"])
    copies = [
        each | {"id": f"{each['id']}-{trial}", "trial": trial} for trial in range(8) for each in results["simulations"]
    ]
    file = user.write(
        "results.json", json.dumps(results | {"simulations": copies, "info": results["info"] | {"num_trials": 8}})
    )
    user("import", file, "--out", "imported")
    with costed() as ours:
        assert user("rescore", "imported", "--tau2", options.source, "--json").json["scored"] == len(copies)
    with costed() as theirs:
        run_tau2(user, options.tau2, "evaluate-trajs", file, "-o", user.folder / "graded")
    print(
        f"rescoring {len(copies)}: tau2 {theirs.wall:.1f} s, rig {ours.wall:.1f} s: {theirs.wall / ours.wall:.1f} times"
        " as fast"
    )


if __name__ == "__main__":
    others = {"slots": slots, "nodes": nodes, "prefill": prefill, "rescoring": rescoring}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tau2", required=True, help="the tau2 command to measure against")
    parser.add_argument("--source", default="tau2-1.0.1", help="the tau2 source that rig plays")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N", help="runs of each rig")
    parser.add_argument(
        "--against", type=Path, action="append", default=[], help="another checkout of rig, to measure beside this one"
    )
    parser.add_argument("parts", nargs="*", default=[*PLAYED, *others], help=", ".join([*PLAYED, *others]))
    options = parser.parse_args()
    for root in options.against:  # or Python would find the installed rig, and measure that twice
        if not (root / "rig/__main__.py").is_file():
            parser.error(f"{root} is not a checkout of rig")
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder, closing(User(folder)) as user:
            others[part](user, options) if part in others else side_by_side(user, options, part)
