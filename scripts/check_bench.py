"""Checks `rig bench` on llama-server with SmolLM2-135M. It needs an idle box for up to 45 minutes.

`pairs` sets predicted speed-ups beside those of real runs. `search` looks for settings that beat the profile's own.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path

from rig.store.folder import RunFolder
from tests.support.user import AIRLINE, ROOT, User

SETTINGS = {
    "flash-off": "flash_attention = false",
    "one-thread": 'args = ["--threads", 1]',
    "two-at-once": "slots = 2\nrun.concurrency = 2",
}


def succeeded(result):
    assert result.status == 0, result.err
    return result


def pairs(rig, base):
    # Each load reads airline's policy and tools, which takes a CPU a minute. This template keeps only their start.
    template = (ROOT / "profiles/smoke.jinja").read_text()
    template = template.replace("{{ messages[0].content }}", "{{ messages[0].content[:2500] }}")
    rig.write("profiles/short.jinja", template.replace("(tool.function | tojson)", "tool.function.name"))
    rig.write("profiles/short.toml", f'extends = "{base}"\ntemplate = "short.jinja"')
    for name, lines in SETTINGS.items():
        rig.write(f"profiles/{name}.toml", f'extends = "short"\n{lines}')
    names, real = ["short", *SETTINGS], {}
    for name in names:
        options = ("--limit", 6, "--max-steps", 8, "--for", "10m", "--out", f"runs/{name}", "--json")
        shown = rig("run", "--profile", name, *AIRLINE, *options).json
        assert shown["state"] == "complete", f"{name} did not finish in time. Is the box idle?"
        spans = [span for each in RunFolder(rig.folder / "runs" / name).read().episodes.values() for span in each.spans]
        tokens = sum(each[role]["completion_tokens"] or 0 for each in shown["episodes"] for role in ("agent", "user"))
        real[name] = (max(span.end for span in spans) - min(span.start for span in spans)) / 6, tokens
    profiles = [word for name in names for word in ("--profile", name)]
    print(succeeded(rig("bench", *profiles, "--from", "runs/short", "--for", "15m", "--out", "runs/pairs")).out)
    print("| Settings | Predicted episode | Real | Predicted speed-up | Real | Error | Tokens of the run |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for row in rig("show", "runs/pairs", "--json").json["profiles"]:
        seconds, tokens = real[row["profile"]]
        speedup = real["short"][0] / seconds
        print(
            f"| {row['profile']} | {row['seconds_per_episode']:.1f} s | {seconds:.1f} s | {row['speedup']:.2f} |"
            f" {speedup:.2f} | {row['speedup'] / speedup - 1:+.0%} | {tokens:,} |"
        )


def search(rig, base):
    options = ("--rounds", 3, "--turns", 4, "--for", "40m", "--out", "runs/search")
    print(succeeded(rig("bench", "--profile", base, *options)).out)
    if written := rig("show", "runs/search", "--json").json["search"]["written"]:
        print((rig.folder / written).read_text())
        for profile in (base, written):  # two episodes also feel the first prompt, which bench leaves out
            began = time.monotonic()
            shown = rig("run", "--profile", profile, *AIRLINE, "--fresh", "--for", "5m", "--json").json
            print(f"rig run --profile {profile}: {time.monotonic() - began:.0f} s, {shown['state']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["pairs", "search"])
    parser.add_argument("folder", type=Path, help="where to work; the same one continues")
    parser.add_argument("--profile", default="smoke")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    with closing(User(given.folder.resolve(), patience=None)) as user:
        {"pairs": pairs, "search": search}[given.check](user, given.profile)
