"""Real builds of llama-server, and a stand-in for one that is newer than any that can be installed."""

import asyncio
import sys
from functools import cache

from rig.system.environments import conda_environment

# The pinned build behind the flags, the version line and the KV types of b11026.
TODAY = """#!{python}
import os, re, subprocess, sys

real, args = {real!r}, sys.argv[1:]
if args == ["--version"]:
    sys.exit(print("version: 0.4.1-dev (build 11026, commit b49650adb)", file=sys.stderr))
if args == ["--help"]:
    text = subprocess.run([real, "--help"], capture_output=True, text=True).stdout
    text = re.sub(r"(?m)^(--mlock|-dio,).*\\n( .*\\n)*", "", text).replace("iq4_nl,", "iq4_nl, f8_e4m3,")
    new = "-lm,   --load-mode MODE                 how to load\\n-ncffn, --n-cpu-ffn N                   keep some\\n"
    sys.exit(print(re.sub(r"(?m)^--mmap.*\\n( .*\\n)*", new, text)))
for gone in {{"--mmap", "--no-mmap", "--mlock", "-dio"}} & set(args):
    sys.exit(f"error: invalid argument: {{gone}}")
for flag in {{"--load-mode", "--n-cpu-ffn"}} & set(args):
    place = args.index(flag)
    args[place : place + 2] = ["--no-mmap"] if args[place + 1] == "none" else []
os.execv(real, [real, *args])
"""


@cache
def build(number):
    return asyncio.run(conda_environment(f"llama.cpp =={number} cpu*")) / "bin/llama-server"


def pinned_server():
    return build(9222)


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def todays_server(folder):
    return write_program(folder / "llama-server", TODAY.format(python=sys.executable, real=str(pinned_server())))
