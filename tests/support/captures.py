"""Raw replies of real servers. Each file's name has its HTTP status."""

from pathlib import Path

from tests.support.model_server import Raw

CAPTURES = Path(__file__).parents[1] / "captures"


def captured(name):
    path = next(CAPTURES.glob(f"{name}.http*"))
    kind = "text/event-stream" if path.suffix == ".sse" else "application/json"
    return Raw(int(path.suffixes[0][-3:]), path.read_bytes(), kind)
