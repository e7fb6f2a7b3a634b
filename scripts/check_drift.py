"""Checks `rig drift` on SmolLM2-135M against llama-perplexity and against full logits. docs/drift.md has the results.

Run it as: PYTHONPATH=. python scripts/check_drift.py FOLDER. It continues where it stopped.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from rig.profiles.loading import load_profile
from rig.schema.drift import Answer
from rig.servers.weights import find_gguf
from rig.store.measurement import MeasurementFolder
from tests.support.builds import pinned_server
from tests.support.exact_kl import estimated_and_exact
from tests.support.tiny_model import write_tiny_model
from tests.support.user import User

QUANTS = ("Q8_0", "Q5_0", "Q4_0")
# Short turns, since one core takes minutes over a real prompt. With a call to imitate, this model makes its own.
TOOLS = {"get_order": "order_id", "get_weather": "city", "find_customer": "name"}
ASKED = {
    "get_order": [f"And order {number}?" for number in ("B-2210", "K-87", "Z-5034", "M-619", "C-7002", "R-45")],
    "get_weather": [f"Is it raining in {city}?" for city in ("Oslo", "São Paulo", "Kyoto", "Lagos", "Quebec")],
    "find_customer": [f"Look up {name}." for name in ("Mia Li", "Omar Davis", "Zoë Berg", "Raj Patel", "Ann Cole")],
}
HISTORY = [
    {"role": "user", "content": "Where is order A-1043?"},
    {"role": "assistant", "content": None, "tool_calls": [{"name": "get_order", "arguments": {"order_id": "A-1043"}}]},
    {"role": "tool", "content": '{"status": "shipped"}'},
]
ONE_CORE = {"MKL_NUM_THREADS": "1"}
EXACT_TURNS = 2
PROFILES = {
    "smol": 'extends = "smoke"\nquant = "F16"\nargs = ["--threads", 1]\nenv.MKL_NUM_THREADS = 1',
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
        {
            "task_id": f"{tool}_{place}",
            "messages": [*HISTORY, {"role": "user", "content": text}],
            "expected": {"tool": tool},
        }
        for tool, texts in ASKED.items()
        for place, text in enumerate(texts)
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


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ladder(rig := User(folder))
    stored = MeasurementFolder(folder / "runs/drift").read()
    perplexity(rig, stored.results(Answer))
    for name, (estimate, least, exact) in estimated_and_exact(stored, ["smol-Q8_0", "smol-Q4_0"], EXACT_TURNS).items():
        print(f"{name}: estimate {estimate:.5f}, lower bound {least:.5f}, exact {exact:.5f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
