"""Files of a Hugging Face repository, downloaded into rig's cache."""

import io
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rig.protocol.errors import BadInput, RigError
from rig.protocol.record import Json
from rig.protocol.units import plural, size
from rig.servers.header import read_header
from rig.system.places import cache
from rig.system.progress import Progress

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
log = logging.getLogger(__name__)


class Repository:
    """One commit of a repository. Its listing is remembered, so that later runs need no network."""

    def __init__(self, name: str, commit: str, sizes: dict[str, int]) -> None:
        self.name, self.commit, self.sizes = name, commit, sizes
        self.folder = cache("models") / f"models--{name.replace('/', '--')}" / "snapshots" / commit

    @classmethod
    def listed(cls, name: str, revision: str | None) -> "Repository":
        from huggingface_hub import HfApi, RepoFile

        with _explained(name):
            hub = HfApi()
            commit = str(hub.model_info(name, revision=revision).sha)
            entries = hub.list_repo_tree(name, revision=commit, recursive=True)
            return cls(name, commit, {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)})

    def missing(self, files: list[str]) -> list[str]:
        return [file for file in files if not (self.folder / file).is_file()]

    def peek(self, file: str) -> Json:
        """A GGUF file's header, or nothing if it cannot be had without the whole file."""
        import httpx
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        url, start = hf_hub_url(self.name, file, revision=self.commit), io.BytesIO()
        with suppress(httpx.HTTPError, ValueError):
            with httpx.stream("GET", url, headers=build_hf_headers(), follow_redirects=True, timeout=30) as response:
                for block in response.iter_bytes():
                    if start.write(block) and start.tell() > 2**24:
                        break
            start.seek(0)
            return read_header(start)
        return {}

    def download(self, files: list[str]) -> None:
        missing = self.missing(files)
        if not missing:
            return
        from huggingface_hub import hf_hub_download

        total, free = sum(self.sizes[file] for file in missing), shutil.disk_usage(cache("models")).free
        begun = sum(part.stat().st_size for part in self.folder.parents[1].glob("blobs/*.incomplete"))
        if total - begun > free:
            raise RigError(
                f"{self.name} needs {size(total)}, and {cache('models')} has {size(free)} free. "
                "Make room, move the cache with RIG_CACHE, or name a copy that you have with --weights."
            )
        log.info("Downloading %s from %s (%s)", size(total), self.name, plural(len(missing), "file"))
        bar = _progress_bar(Progress("Downloading", total))
        with _explained(self.name):
            for file in missing:
                hf_hub_download(self.name, file, revision=self.commit, cache_dir=cache("models"), tqdm_class=bar)


def _progress_bar(progress: Progress) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, **settings: Any) -> None:
            super().__init__(**{**settings, "file": io.StringIO(), "mininterval": 3600})
            progress.skip(self.n)

        def update(self, count: float = 1) -> None:
            progress.advance(count)

        def update_transfer(self, *_: Any, **__: Any) -> None:
            """Having this tells the hub's client that one bar will do."""

        set_transfer_postfix_str = update_transfer

    return Bar


@contextmanager
def _explained(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise BadInput(f"{name} is gated. Accept its terms on Hugging Face, and set HF_TOKEN.") from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise BadInput(
            f"Hugging Face has no '{name}' at that revision. Check `model` in the profile, set HF_TOKEN if it is "
            "private, or name local weights with `weights` or --weights."
        ) from None
    except Exception as error:  # the hub's client raises several libraries' errors
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise RigError(
            f"Could not get {name} from Hugging Face: {cause}\nTry again, or name a copy that you have with --weights."
        ) from None
