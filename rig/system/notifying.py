"""`--notify COMMAND`. The command often holds a webhook's secret, so it is kept out of all that rig stores."""

import logging
import subprocess
import sys
import tempfile

log = logging.getLogger(__name__)


def notify(command: str, summary: str) -> None:
    """Starts it and does not wait, so it can neither delay nor fail a run. It outlives rig."""
    try:
        with tempfile.TemporaryFile() as text:
            text.write(f"{summary}\n".encode(errors="replace"))
            text.seek(0)
            quiet = subprocess.DEVNULL  # a pipe of rig's would stay open for as long as the command runs
            subprocess.Popen(command, shell=True, stdin=text, stdout=quiet, stderr=quiet, start_new_session=True)
    except OSError as error:
        log.warning("The --notify command could not be started: %s.", error.strerror)


def own_command() -> tuple[str, ...]:
    """rig's command line, fit to be stored."""
    words = ["rig", *sys.argv[1:]]
    return tuple(
        "[hidden]" if before == "--notify" else "--notify=[hidden]" if word.startswith("--notify=") else word
        for before, word in zip(["", *words], words, strict=False)
    )
