"""Run folders written directly, for tests of what reads them."""

import re
from zlib import crc32

from rig.schema.chat import Call, CallMetrics, Reply
from rig.schema.episode import Grade, Outcome, Task
from rig.schema.events import Ended, ModelCallEvent, Planned, ServersStarted, Started
from rig.schema.hardware import Machine
from rig.schema.pins import Benchmark, Lock, Pins, ServerInfo
from rig.schema.profile import Profile, RunOptions, Sampling
from rig.schema.run import Manifest
from rig.store.folder import RunFolder

BOX = Machine(system="Linux", cpu="a CPU", cores=8, memory_bytes=2**36)
OUTCOMES = {
    "P": "passed",
    "F": "failed",
    "T": "timeout",
    "E": "server_error",
    "S": "simulator_error",
    "I": "interrupted",
    "L": "loop",
    "-": "not_run",
}


def manifest(
    name="model",
    machine=BOX,
    data="1",
    created="2027-01-01",
    simulator=None,
    seed=300,
    temperature=0,
    probe=False,
    domain="airline",
):
    def lock(model):
        return Lock(profile=model, weights=(model,), settings={"quant": model}, effective=ServerInfo())

    benchmark = Benchmark(suite="tau2", domain=domain, source="pin", engine="tau2", engine_hash="1", data_hash=data)
    pins = Pins(
        agent=lock(name), user=lock(simulator or name), judge=None, benchmark=benchmark, max_steps=200, loop_guard=1
    )
    profiles = {
        "agent": Profile(name=name, agent=Sampling(temperature=temperature)),
        "user": Profile(name=simulator or name),
    }
    return Manifest(
        rig="0",
        created=created,
        command=(),
        profiles=profiles,
        options=RunOptions(seed=seed),
        pins=pins,
        machine=machine,
        catalogue=(),
        probe=probe,
    )


def call(reply=None, role="agent", **meter):
    counts = {"seconds": 10, "prompt_tokens": 1000, "cached_tokens": 0, "completion_tokens": 100, "reasoning_tokens": 0}
    timed = {"prefill_tokens": 1000, "prefill_seconds": 1, "decode_tokens": 99, "decode_seconds": 9}
    return Call(
        role=role, request="", reply=reply or Reply(content="Hello"), meter=CallMetrics(**counts | timed | meter)
    )


def write_run(path, trials, seconds=10, calls=None, idle=(), size=None, **details):
    """`trials` has a string for each trial, with a letter for each task's outcome. Play starts at t = 0."""
    folder, described = RunFolder(path), manifest(**details)
    tasks = [Task(id=str(task), passes_idle=task in idle) for task in range(len(trials[0]))]
    folder.create(described.model_copy(update={"catalogue": tuple(tasks)}))
    with folder.writing() as journal:
        events = [
            Planned(at=0, tasks=tasks, trials=len(trials)),
            ServersStarted(
                at=0, command=(), machine=described.machine, weights_bytes=size, load_seconds=1, preflight={}
            ),
        ]
        played = [
            (task, trial, letter)
            for trial, row in enumerate(trials)
            for task, letter in enumerate(row)
            if letter != "-"
        ]
        for place, (task, trial, letter) in enumerate(played):
            key, outcome = {"task": str(task), "trial": trial}, Outcome(OUTCOMES[letter])
            made = calls(task, trial) if calls else [call(Reply(content=f"{path.name} {task} {trial}"))]
            events += [Started(at=place * seconds, **key)]
            events += [ModelCallEvent(at=place * seconds, call=each, charged_seconds=seconds, **key) for each in made]
            grade = Grade(reward=letter == "P") if outcome.is_graded else None
            events += [Ended(at=(place + 1) * seconds, outcome=outcome, grade=grade, **key)]
        for event in events:
            journal.append(event, durable=False)
    return folder


def with_new_checksums(journal):
    """An edited journal, as if rig had written it so."""
    ending = rb'(?m)^(.*"seq": ?\[(\d+), ?\d+), ?\d+\]\}$'
    return re.sub(ending, lambda line: b"%b,%d]}" % (line[1], crc32(line[1], int(line[2]))), journal)
