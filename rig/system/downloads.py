"""Pinned files, checked by SHA-256, and what to say when a download fails behind a proxy."""

import logging
import os
from pathlib import Path

from rig.schema.errors import RigError

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


def download(url: str, sha256: str, target: Path) -> None:
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    try:
        pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent, downloader=pooch.HTTPDownloader(timeout=20))
    except (OSError, ValueError) as error:
        if "does not match the known hash" in str(error):
            raise RigError(f"{url} does not have its pinned hash.") from None
        raise RigError(f"Could not download {url} ({type(error).__name__}).{proxy_advice()}") from None


def proxy_advice() -> str:
    """A sentence to append, if a proxy is set. It never gives the address, which may hold a password."""
    proxies = {
        name: value
        for name, value in sorted(os.environ.items())
        if value and name.lower() in ("all_proxy", "https_proxy", "http_proxy")
    }
    for name, value in proxies.items():
        if "://" in value and value.partition("://")[0].lower() not in _PROXY_SCHEMES:
            return (
                f" {name} names a kind of proxy that rig cannot use. Start it with socks5h:// or http://, or unset it."
            )
    return f" A proxy is set in {' and '.join(proxies)}. Check that it is running." if proxies else ""
