"""The worker's main loop."""

import gc
import json
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from . import seam
from .domain import Domain, Refusal


def serve() -> None:
    control = socket.socket(fileno=3)
    gc.disable()  # loading makes little garbage, and a collection in a fork would copy every page
    settings = json.loads(sys.argv[-1])
    try:
        seam.install(settings["data"])
        domain = Domain(settings["domain"], settings["retrieval"], settings["split"], Path(settings["states"]))
    except Refusal as refusal:
        control.sendall(json.dumps({"refused": refusal.args}).encode() + b"\n")
        return
    gc.freeze()
    signal.signal(signal.SIGCHLD, _reap)
    control.sendall(json.dumps(domain.summary()).encode() + b"\n")
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            control.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _work(domain, descriptors[0])
        os.close(descriptors[0])


def _reap(*_: object) -> None:
    """Waiting for forks, rather than ignoring them, keeps their CPU time on rig's account."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _work(domain: Domain, descriptor: int) -> None:
    """Does jobs until rig hangs up, or one fails."""
    channel = seam.connect(descriptor)
    if domain.reuses_forks:
        gc.enable()
    try:
        job = channel.exchange({"pid": os.getpid()})
        while True:
            job = channel.exchange({"result": getattr(domain, job.pop("job"))(**job)})
    except Exception as error:
        traceback.print_exc()
        channel.send({"error": f"{type(error).__name__}: {error}"})
    finally:
        os._exit(0)
