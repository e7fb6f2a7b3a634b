"""How often `rig bench` calls identical profiles different: by seeded simulation, and against a noisy mock server."""

import argparse
import math
import random
import tempfile
import time
from contextlib import closing

from rig.analysis.bench import summary
from rig.schema.bench import Plan, Timing, TurnTiming
from rig.schema.chat import CallMetrics
from rig.schema.measurement import Measured, Measurement, MeasurementManifest
from tests.support.model_server import Says
from tests.support.user import User

# Each gives the logarithm of a load's slowness, from its place in the order and that of the load before it.
NOISES = {
    "between turns only": lambda rng, place, last: 0,
    "5% between loads": lambda rng, place, last: rng.gauss(0, 0.05),
    "slows 3% a load": lambda rng, place, last: 0.03 * place,
    "wanders 5% a load": lambda rng, place, last: last + rng.gauss(0, 0.05),
    "1 load in 10 at half speed": lambda rng, place, last: math.log(2) * (rng.random() < 0.1),
}


def turn(name, began, waiting, steps, per_token):
    decoding = steps * per_token
    meter = CallMetrics(
        seconds=waiting + decoding,
        prompt_tokens=5000,
        completion_tokens=steps + 1,
        decode_tokens=steps,
        decode_seconds=decoding,
    )
    return TurnTiming(turn=name, began=began, meter=meter, whole_tokens=steps + 1)


def timing(profile, number, turns, stage="measure", concurrency=1):
    return Timing(profile=profile, stage=stage, round=number, concurrency=concurrency, seconds=1, turns=turns)


def measurement(records):
    manifest = MeasurementManifest(kind="bench", rig="", created="", source=None, seed=0, options={})
    entries = [Measured(at=0, type=type(each).__name__, data=dict(each)) for each in records]
    return Measurement("", manifest, entries)


def simulated(rng, noise, speeds, rounds=4):
    """The rows of one measurement. Turns vary by 15%, and every profile writes replies of its own lengths."""
    names, records, level = list(map(str, range(len(speeds)))), [Plan(turns_per_episode=20)], 0
    for number in range(rounds):
        prefills = [rng.lognormvariate(0, 1) for _ in range(8)]
        for name in names[::-1] if number % 2 else names:
            level = noise(rng, len(records), level)
            slowness = [math.exp(rng.gauss(level, 0.15)) / speeds[int(name)] for _ in prefills]
            turns = [
                turn(str(place), 1e4 * place, prefill * slow, rng.randint(10, 256), slow / 20)
                for place, (prefill, slow) in enumerate(zip(prefills, slowness, strict=True))
            ]
            records.append(timing(name, number, turns))
    return summary(measurement(records), [], names)["profiles"]


def called_different(noise, speeds, times):
    """The share of measurements in which any row is."""
    rng = random.Random(0)
    return sum(_has_difference(simulated(rng, NOISES[noise], speeds)) for _ in range(times)) / times


def _has_difference(rows):
    assert all(row["verdict"] for row in rows[1:])
    return any(row["verdict"] != "noise" for row in rows[1:])


def against_a_mock(seed):
    """The whole command, on a server whose delay wanders and jumps from one request to the next."""
    rng, level = random.Random(seed), 0

    def respond(_):
        nonlocal level
        level = 0.95 * level + rng.gauss(0, 0.1)
        time.sleep(0.004 * math.exp(rng.gauss(level, 0.3)))
        return Says("Yes.", tokens=rng.randint(10, 40), delay=0.01 * math.exp(rng.gauss(level, 0.3)))

    with tempfile.TemporaryDirectory() as folder, closing(User(folder)) as rig:
        rig.serve(respond, "a")
        rig.write("profiles/b.toml", 'extends = "a"')
        return _has_difference(
            rig("bench", "--profile", "a", "--profile", "b", "--seed", seed, "--json").json["profiles"]
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=2000)
    parser.add_argument("--mock", type=int, default=40, metavar="TIMES")
    given = parser.parse_args()
    print("| Noise | 2 identical | 5 identical | One 1.3 times as fast |\n|---|--:|--:|--:|")
    for name in NOISES if given.times else ():
        shares = (called_different(name, speeds, given.times) for speeds in ([1, 1], [1] * 5, [1, 1.3]))
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    print(f"Against the mock: different in {sum(map(against_a_mock, range(given.mock)))} of {given.mock}")
