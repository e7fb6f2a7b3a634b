"""Pinned files, checked by SHA-256."""

import logging
from pathlib import Path

from rig.protocol.errors import RigError


def download(url: str, sha256: str, target: Path) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    try:
        pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent, downloader=pooch.HTTPDownloader(timeout=20))
    except OSError as error:
        raise RigError(f"Could not download {url} ({type(error).__name__}).") from None
    except ValueError:
        raise RigError(f"{url} does not have its pinned hash.") from None
