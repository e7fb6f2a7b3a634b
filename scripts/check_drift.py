"""Checks `rig drift` on SmolLM2-135M against llama-perplexity and against full logits. docs/drift.md has the results.

Run it as: PYTHONPATH=. python scripts/check_drift.py FOLDER. It continues where it stopped.
"""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from pydantic_core import from_json

from rig.analysis.drift import compared_by_profile
from rig.profiles.loading import load_profile
from rig.schema.drift import Answer, Forced
from rig.schema.measurement import Measurement
from rig.servers.pool import ServerPool
from rig.servers.weights import find_gguf
from rig.store.measurement import MeasurementFolder
from tests.support.builds import pinned_server
from tests.support.tiny_model import write_tiny_model
from tests.support.user import User

QUANTS = ("Q8_0", "Q5_0", "Q4_0")
# Short turns, since one slow core takes minutes over a real prompt.
TOOLS = {"get_order": "order_id", "find_flight": "destination", "find_customer": "name"}
ASKED = (
    "Where is order B-2210? It was due on Monday.",
    "I need a flight to São Paulo next week.",
    "Look up Omar Davis, please.",
    "My headphones arrived broken. What can I do?",
    "How many bags may I bring in economy?",
    "I was charged twice for the same ticket.",
    "Can my dog travel in the cabin?",
    "Write a short apology to Zoë Berg for the delay.",
    "What is the cheapest way to get to Kyoto?",
    "My phone has had no signal since this morning.",
    "Which of your tools finds a customer?",
    "I forgot my password, and my email has changed.",
    "Why was my refund smaller than the price?",
    "Cancel order K-87 and tell me when I get my money.",
    "Is travel insurance worth it for a weekend in Oslo?",
    "The jacket is too small. I would like a larger one.",
)
ONE_CORE = {"MKL_NUM_THREADS": "1"}
EXACT_TURNS, VOCABULARY = 2, 49152
PROFILES = {
    "smol": 'extends = "smoke"\nquant = "F16"\nargs = ["--threads", 1]\nenv.MKL_NUM_THREADS = 1\nagent.max_tokens = 24',
    "smol-copy": 'extends = "smol"',
    "smol-kv4": 'extends = "smol"\nkv_type = "q4_0"',
}


def ladder(rig: User) -> None:
    for name, text in PROFILES.items():
        rig.write(f"profiles/{name}.toml", text)
    tiny = write_tiny_model(rig.folder / "tiny.gguf")
    tools = [
        {"type": "function", "function": {"name": name, "parameters": {"properties": {key: {"type": "string"}}}}}
        for name, key in TOOLS.items()
    ]
    tasks = [
        {"task_id": f"t{place}", "messages": [{"role": "user", "content": text}], "expected": {"tool": "get_order"}}
        for place, text in enumerate(ASKED)
    ]
    suite = rig.write("turns.json", json.dumps({"tasks": tasks})), "--tools", rig.write("tools.json", json.dumps(tools))
    rig(
        "run",
        "--profile",
        tiny,
        "--like",
        "smol",
        "--suite",
        *suite,
        "--limit",
        len(tasks),
        "--no-preflight",
        "--out",
        "runs/turns",
    )
    drift = ("drift", "--baseline", "smol", "--from", "turns", "--out", "runs/drift")
    rig.start(*drift, "--vary", f"quant={','.join(QUANTS)}", stdout=None, stderr=None).wait()
    rig.start(*drift, "--profile", "smol-copy", "--profile", "smol-kv4", stdout=None, stderr=None).wait()


def perplexity(rig: User, answers: list[Answer]) -> None:
    """On the text of the baseline's replies."""
    text = rig.write("replies.txt", "\n".join("".join(answer.pieces) for answer in answers))
    command = [pinned_server().with_name("llama-perplexity"), "-t", "1", "-c", "128", "-b", "128", "-f", text]
    command += ["--kl-divergence-base", rig.folder / "logits"]
    for quant in ("F16", *QUANTS):
        weights = find_gguf(load_profile("smoke").model_copy(update={"quant": quant})).path
        words = [*command, "-m", weights, *["--kl-divergence"] * (quant != "F16")]
        output = subprocess.run(words, env=ONE_CORE, capture_output=True, text=True, check=True).stdout
        print("llama-perplexity", quant, *re.findall(r"Mean +KLD: +(.*)", output), flush=True)


def estimated_and_exact(stored: Measurement, names: list[str], turns: int) -> dict[str, tuple[float, float, float]]:
    """For each profile: drift's estimate, its lower bound, and the exact mean, over the same tokens."""
    answers = stored.results(Answer)[:turns]
    compared = compared_by_profile(answers, stored.results(Forced))
    p, found = asyncio.run(_logprobs(stored, stored.manifest.options["baseline"], answers)), {}
    for name in names:
        q = asyncio.run(_logprobs(stored, name, answers))
        tokens = np.concatenate([each.tokens for each in compared[name]])
        found[name] = tokens["kl"].mean(), tokens["least"].mean(), (np.exp(p) * (p - q)).sum(1).mean()
    return found


async def _logprobs(stored: Measurement, name: str, answers: list[Answer]) -> np.ndarray:
    pool, profile, rows = ServerPool(), stored.loads[name].profile, []
    async with pool.open([profile], wait=False):
        server = (await pool.load({"agent": profile}, lambda _: Path(stored.path) / "exact.log"))["agent"]
        for answer in answers:
            for position in answer.positions:  # each in turn, so that it is decoded as drift's are
                body = {"prompt": answer.prompt + answer.reply[:position], "n_predict": 1, "grammar": 'root ::= "."'}
                body |= {"n_probs": VOCABULARY}
                said = from_json((await server.api.http.post("/completion", json=body)).content)
                listed = sorted(said["completion_probabilities"][0]["top_logprobs"], key=lambda each: each["id"])
                row = np.maximum([each["logprob"] for each in listed], -100)
                rows.append(row - np.logaddexp.reduce(row))
    return np.array(rows)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ladder(rig := User(folder))
    stored = MeasurementFolder(folder / "runs/drift").read()
    perplexity(rig, stored.results(Answer))
    for name, (estimate, least, exact) in estimated_and_exact(stored, ["smol-Q8_0", "smol-Q4_0"], EXACT_TURNS).items():
        print(f"{name}: estimate {estimate:.5f}, lower bound {least:.5f}, exact {exact:.5f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
