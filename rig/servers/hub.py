"""Files of a Hugging Face repository: linked from a cache that has them, or else downloaded into rig's."""

import io
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rig.schema.errors import BadInput, RigError
from rig.schema.record import Json, digest
from rig.schema.units import plural, size
from rig.servers.header import read_header
from rig.system.claims import blocking_claim
from rig.system.downloads import proxy_advice
from rig.system.files import sha256
from rig.system.places import cache
from rig.system.progress import Progress

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 30


class Repository:
    """One commit of a repository. rig's cache has the layout of Hugging Face's own, which rig only reads."""

    def __init__(self, name: str, commit: str, sizes: dict[str, int]) -> None:
        self.name, self.commit, self.sizes = name, commit, sizes
        self._home = cache("models") / _folder_name(name)
        self.folder = self._home / "snapshots" / commit

    @classmethod
    def listed(cls, name: str, revision: str | None) -> "Repository":
        from huggingface_hub import HfApi, RepoFile

        with _explained(name):
            hub = HfApi()
            commit = str(hub.model_info(name, revision=revision, timeout=TIMEOUT_SECONDS).sha)
            entries = hub.list_repo_tree(name, revision=commit, recursive=True)
            sizes = {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}
            if any(Path(path).is_absolute() or ".." in Path(path).parts for path in [commit, *sizes]):
                raise ValueError("it lists a file outside its own folder")
            return cls(name, commit, sizes)

    @classmethod
    def cached(cls, name: str, revision: str | None) -> list["Repository"]:
        """What the Hugging Face cache has of a revision. Without one, every commit there, the likeliest first."""
        home, commit = _users_copy(name), revision
        with suppress(OSError):
            commit = (home / "refs" / (revision or "main")).read_text().strip()
        found = []
        with suppress(OSError):
            for folder in sorted((home / "snapshots").iterdir(), key=lambda folder: -folder.stat().st_mtime):
                if revision is None or folder.name.startswith(str(commit)):
                    files = (file for file in folder.rglob("*") if file.is_file())
                    sizes = {str(file.relative_to(folder)): file.stat().st_size for file in files}
                    found.append(cls(name, folder.name, sizes))
        return sorted(found, key=lambda each: each.commit != commit)

    def missing(self, files: list[str]) -> list[str]:
        """Those that must be downloaded. The others are in `folder` after this, if only as links."""
        return [file for file in files if not (self.folder / file).is_file() and not self._link_copy(file)]

    def _link_copy(self, file: str) -> bool:
        theirs = _users_copy(self.name)
        for copy in self._possible_copies(file, theirs):
            with suppress(OSError):
                if copy.stat().st_size == self.sizes[file]:
                    self._link(file, copy)
                    if copy.is_relative_to(theirs):
                        log.info("Using %s from the Hugging Face cache", file)
                    return True
        return False

    def _possible_copies(self, file: str, theirs: Path) -> Iterator[Path]:
        yield theirs / "snapshots" / self.commit / file
        # Blobs are named by their contents, so one that was downloaded at another commit will do.
        if stores := [home / "blobs" for home in (theirs, self._home) if os.path.isdir(home / "blobs")]:
            with suppress(RigError):
                blob = self._blob_name(file)
                yield from (store / blob for store in stores)

    def _link(self, file: str, target: Path) -> None:
        link = self.folder / file
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.unlink(missing_ok=True)  # it may lead to a copy that has been deleted
            # Within rig's cache a link is relative, so that the cache can be moved.
            own = target.is_relative_to(self._home)
            link.symlink_to(os.path.relpath(target, link.parent) if own else target.resolve())

    def _url(self, file: str) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self.name, file, revision=self.commit)

    def _blob_name(self, file: str) -> str:
        """The file's hash, as the hub gives it."""
        from huggingface_hub import get_hf_file_metadata

        with _explained(self.name):
            etag = get_hf_file_metadata(self._url(file), timeout=TIMEOUT_SECONDS).etag
        return etag if etag and etag.isalnum() else digest([self.commit, file])[:32]

    def peek(self, file: str) -> Json:
        """A GGUF file's header, or nothing if it cannot be had without the whole file."""
        from huggingface_hub import get_session

        start = io.BytesIO()
        with suppress(RigError), _explained(self.name):
            with get_session().stream("GET", self._url(file), headers=_headers(), timeout=TIMEOUT_SECONDS) as response:
                for block in response.iter_bytes():
                    if start.write(block) and start.tell() > 2**24:
                        break
            start.seek(0)
            return read_header(start)
        return {}

    def download(self, files: list[str]) -> None:
        if all((self.folder / file).is_file() for file in files):
            return
        with blocking_claim(cache("models", ".locks") / f"{self._home.name}.lock", f"The download of {self.name}"):
            # The hub's client never continues these, nor removes them after a kill.
            for leftover in self._home.glob("blobs/*.incomplete"):
                leftover.unlink()
            blobs = {file: self._home / "blobs" / self._blob_name(file) for file in self.missing(files)}
            if not blobs:
                return
            total = sum(self.sizes[file] for file in blobs)
            begun = sum(part.stat().st_size for part in map(_partial, blobs.values()) if part.exists())
            if total - begun > (free := shutil.disk_usage(cache("models")).free):
                raise RigError(
                    f"{self.name} needs {size(total - begun)}, and {cache('models')} has {size(free)} free. "
                    "Make room, move the cache with RIG_CACHE, or name a copy that you have with --weights."
                )
            earlier = f", of which {size(begun)} is here already" if begun else ""
            log.info("Downloading %s from %s (%s)%s", size(total), self.name, plural(len(blobs), "file"), earlier)
            self._mention_other_version(max(blobs, key=self.sizes.__getitem__))
            bar = _progress_bar(Progress("Downloading", total))
            with _explained(self.name):
                for file, blob in blobs.items():
                    self._fetch(file, blob, bar)

    def _mention_other_version(self, file: str) -> None:
        for other in self.cached(self.name, None):
            if other.commit != self.commit and file in other.sizes:
                log.info('The Hugging Face cache has another version. To use it, set revision = "%s"', other.commit)
                return

    def _fetch(self, file: str, blob: Path, bar: Any) -> None:
        """hf_hub_download starts from zero each time, so its own HTTP step is given a file that outlives a kill."""
        from huggingface_hub import constants, hf_hub_download
        from huggingface_hub.file_download import http_get

        expected, part = self.sizes[file], _partial(blob)
        if expected > constants.MAX_HTTP_DOWNLOAD_SIZE:  # served only through Xet, which cannot continue
            hf_hub_download(self.name, file, revision=self.commit, cache_dir=cache("models"), tqdm_class=bar)
            return
        blob.parent.mkdir(parents=True, exist_ok=True)
        with part.open("ab") as output:
            if output.tell() > expected or len(blob.name) != 64:  # only a SHA-256 can vouch for a continued file
                output.truncate(output.seek(0))
            begun, url = output.tell(), self._url(file)
            http_get(url, output, resume_size=begun, headers=_headers(), expected_size=expected, tqdm_class=bar)
        if begun:
            log.info("Checking %s", file)
            if sha256(part) != blob.name:
                log.warning("The earlier part of %s was damaged, so its download starts again", file)
                part.unlink()
                self._fetch(file, blob, bar)
                return
        part.replace(blob)
        try:
            self._link(file, blob)
        except OSError:  # a file system without links
            blob.replace(self.folder / file)


def _folder_name(name: str) -> str:
    return f"models--{name.replace('/', '--')}"


def _users_copy(name: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / _folder_name(name)


def _partial(blob: Path) -> Path:
    return blob.with_suffix(".part")


def _headers() -> dict[str, str]:
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    return build_hf_headers()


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
        cause = re.sub(r"(?<=://)\S*@|\?\S+", "", cause)  # a proxy's password, or a signed URL's key
        raise RigError(
            f"Could not get {name} from Hugging Face: {cause}\n"
            f"Try again, or name a copy that you have with --weights.{proxy_advice()}"
        ) from None
