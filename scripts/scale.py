"""Times every command on a small input and on a large one, and watches memory through a long run.

.venv/bin/python scripts/scale.py [commands] [memory]
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import closing, suppress

import psutil

from tests.support import recordings
from tests.support.user import AIRLINE, User, chat

FILE = "airline-sonnet45-aide.json.gz"


def timed(user, *args):
    began = time.monotonic()
    result = user(*args)
    assert result.status == 0, result.err
    return time.monotonic() - began


def commands(user):
    """On the 50 recorded conversations, repeated as trials."""
    results, seconds = recordings.load(FILE), {}
    for trials in (4, 20, 160):
        copies = [each | {"trial": trial} for trial in range(trials) for each in results["simulations"]]
        file = user.write(
            "results.json",
            json.dumps(results | {"simulations": copies, "info": results["info"] | {"num_trials": trials}}),
        )
        run = f"big/{trials}"
        seconds.setdefault("import", []).append(timed(user, "import", file, "--out", run))
        shutil.copytree(user.folder / run, user.folder / f"{run}b")
        for name, args in {
            "show": ("show", run),
            "show --task": ("show", run, "--task", "7"),
            "plan --from": ("plan", "--from", run, "--trials", trials),
            "compare, two such runs": ("compare", run, f"{run}b"),
            "analyze, two such runs": ("analyze", run, f"{run}b"),
            "report": ("report", run, "--out", f"{trials}.html"),
            "export csv": ("export", run, "--format", "csv", "--out", "out.csv"),
            "export parquet, calls": ("export", run, "--format", "parquet", "--rows", "calls", "--out", "out.parquet"),
            "export tau2": ("export", run, "--format", "tau2", "--out", "out.json"),
        }.items():
            seconds.setdefault(name, []).append(timed(user, *args))
    print("conversations: 200, 1,000, 8,000")
    for name, times in seconds.items():
        print(f"  {name}: {', '.join(f'{each:.1f} s' for each in times)}")
    print(f"  the report on 1,000: {in_a_browser(user.folder / '20.html')}")

    user("import", recordings.RECORDINGS / FILE, "--out", "runs/0")
    for number in range(1, 500):
        shutil.copytree(user.folder / "runs/0", user.folder / f"runs/{number}")
    user.serve(chat())
    print("with 500 runs of 50 conversations under runs/")
    for args in (
        ("--help",),
        ("ls",),
        ("show", "7"),
        ("profiles",),
        ("doctor",),
        ("tasks", "check"),
        ("run", "--profile", "model", *AIRLINE, "--limit", 1),
    ):
        print(f"  {args[0]}: {min(timed(user, *args) for _ in range(3)):.2f} s")


def in_a_browser(page_file):
    """Open means that the list is filled and the charts' library has loaded. A search ends with its painting."""
    from playwright.sync_api import sync_playwright

    search = """async words => {
        const began = performance.now(), box = document.querySelector("#search");
        box.value = words;
        box.dispatchEvent(new Event("input", {bubbles: true}));
        await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        return performance.now() - began;
    }"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.monotonic()
        page.goto(page_file.as_uri())
        page.locator(".episodes a").first.wait_for()
        seconds = time.monotonic() - began
        times = [page.evaluate(search, words) for words in ("cancel_reservation", "e", "gift card refund", "nowhere")]
    return f"opens in {seconds:.1f} s; searches take {', '.join(f'{each:.0f}' for each in times)} ms"


def memory(user):
    """rig with its worker and forks, counting a shared page once, through 10,000 short airline episodes."""
    server, peaks = user.serve(chat()), {}
    with (user.folder / "out").open("w") as out:
        process = user.start("run", "--profile", "model", *AIRLINE, "--trials", 200, stdout=out, stderr=out)
        while process.poll() is None:
            with suppress(psutil.Error):
                tree = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                stretch = len(server.requests) // 3 // 2000 * 2000
                peaks[stretch] = max(peaks.get(stretch, 0), sum(each.memory_full_info().pss for each in tree) >> 20)
            time.sleep(0.25)
    assert process.returncode == 0
    print("peak MiB from each episode on (10,000 is the result and the report):", peaks)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("commands", "memory"):
        with tempfile.TemporaryDirectory() as folder, closing(User(folder)) as user:
            {"commands": commands, "memory": memory}[part](user)
