"""Finding a profile's weights, on this machine or on Hugging Face."""

import json
import logging
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rig.schema.errors import BadInput, RigError, choices
from rig.schema.profile import Profile
from rig.schema.record import Json, digest
from rig.servers.header import read_header
from rig.servers.hub import Repository
from rig.system.files import remembered_sha256, replacing, write_text
from rig.system.places import cache

log = logging.getLogger(__name__)

_SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_CHECKPOINT_SHARD = re.compile(r"-\d+-of-(\d+)\.safetensors$")
_QUANT = re.compile(r"(?<![A-Z0-9])(?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?F16|F32|MXFP4(?:_MOE)?)(?![A-Z0-9])")
_HELPER = re.compile(r"imatrix|mtp-|eagle3-|dflash-|dspark-")  # GGUF files that llama-server takes for no model
_CHECKPOINT_FILES = (".safetensors", ".json", ".jinja", ".txt", ".model", ".tiktoken")


class NoSuchQuant(BadInput):
    pass


@dataclass(frozen=True)
class Weights:
    """Weights that are found, and measured, but perhaps not yet downloaded."""

    path: Path  # what the server is given: the first shard, or a checkpoint's folder
    files: list[Path]
    size: int
    shape: Json  # a GGUF header or a checkpoint's config.json; empty if unknown
    fetch: Callable[[], None] = lambda: None

    def hashes(self) -> tuple[str, ...]:
        return tuple(remembered_sha256(file) for file in self.files)


def find_gguf(profile: Profile) -> Weights:
    if profile.weights:
        return _local_gguf(profile, _existing(profile))
    if profile.convert:
        return _converted(profile)
    repository = _repository(profile, lambda names: _choose(profile, names, str(profile.model)))
    names = _choose(profile, repository.sizes, repository.name)
    files = [repository.folder / name for name in names]
    shape = repository.peek(names[0]) if repository.missing(names[:1]) else gguf_header(files[0])
    return Weights(
        files[0], files, sum(map(repository.sizes.__getitem__, names)), shape, lambda: repository.download(names)
    )


def find_checkpoint(profile: Profile) -> Weights:
    """A folder of safetensors, as vLLM loads it."""

    def choose(names: Collection[str]) -> list[str]:
        if "config.json" not in names or not any(name.endswith(".safetensors") for name in names):
            where = profile.weights or profile.model
            raise BadInput(
                f"{where} is not a checkpoint. Name a folder or repository with config.json and safetensors."
            )
        return sorted(name for name in names if "/" not in name and name.endswith(_CHECKPOINT_FILES))

    if profile.weights:
        folder = _existing(profile)
        sizes = {file.name: file.stat().st_size for file in folder.glob("*") if file.is_file()}
        repository = None
    else:
        repository = _repository(profile, choose)
        folder, sizes = repository.folder, repository.sizes
        repository.download(["config.json"])
    names = choose(sizes)
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except ValueError:
        raise BadInput(f"{folder / 'config.json'} is not valid JSON. Download the checkpoint again.") from None
    total = sum(sizes[name] for name in names)
    return Weights(
        folder,
        [folder / name for name in names],
        total,
        config,
        lambda: repository.download(names) if repository else None,
    )


def _existing(profile: Profile) -> Path:
    path = Path(profile.weights or "")
    if path.exists():
        return path
    remedy = "Correct `weights` in the profile, or --weights"
    if profile.is_resumed or str(profile.source).lower().endswith(".gguf"):
        remedy = "Say where they are now with --weights: the file, or for a comparison the folder that holds its files"
    raise BadInput(f"There are no weights at {path}. {remedy}.")


def _repository(profile: Profile, choose: Callable[[Collection[str]], list[str]]) -> Repository:
    """The commit first seen is kept, so that an update upstream never changes a series or costs a download."""
    if not profile.model:
        raise BadInput(
            f"Profile '{profile.name}' names no weights. Set `model` to a repository, or `weights` to a path."
        )
    if profile.model.endswith(".gguf") or profile.model.startswith(("/", "~", ".")):
        raise BadInput(
            f"`model` in profile '{profile.name}' names a Hugging Face repository. For a path, use `weights`."
        )
    memo = cache("listings") / digest([profile.model, profile.revision, profile.quant, profile.file])
    revision = profile.revision
    if memo.exists():
        repository = Repository(profile.model, *json.loads(memo.read_bytes()))
        with suppress(BadInput):  # a listing that was made offline may lack what another engine needs
            choose(repository.sizes)
            return repository
        revision = repository.commit
    repository = _listed(profile.model, revision, choose)
    choose(repository.sizes)
    write_text(memo, json.dumps([repository.commit, repository.sizes]))
    return repository


def _listed(name: str, revision: str | None, choose: Callable[[Collection[str]], list[str]]) -> Repository:
    try:
        return Repository.listed(name, revision)
    except RigError as error:
        lacks = []
        for repository in Repository.cached(name, revision):
            try:
                if _looks_whole(choose(repository.sizes)):
                    log.info("Could not look up %s online, so rig uses the copy that is here", name)
                    return repository
            except BadInput as problem:
                lacks.append(problem)
        if lacks:
            raise type(error)(
                f"In the Hugging Face cache, {lacks[0]}\nIts other files are out of reach. {error}"
            ) from None
        raise


def keys_for_tag(model: str, tag: str | None) -> Json:
    """The keys that name the file which llama-server's `-hf MODEL:TAG` loads."""

    def choose(names: Collection[str]) -> list[str]:
        models = [name for name in _models(names) if not _HELPER.search(Path(name).name)]
        for wanted in [tag.upper()] if tag else ["Q4_K_M", "Q8_0"]:
            exact = [name for name in models if quant_of(name) == wanted]
            if found := exact or [name for name in models if re.search(f"{re.escape(wanted)}[.-]", name.upper())]:
                return found
        if tag or not models:
            raise _no_such_quant(model, tag, models)
        return models

    names = _listed(model, None, choose).sizes
    name = choose(names)[0]
    quant = quant_of(name)
    return {"quant": quant} if quant and list(map(quant_of, _models(names))).count(quant) == 1 else {"file": name}


def _looks_whole(names: list[str]) -> bool:
    """Without the hub's listing, a checkpoint whose download was cut short shows only by what it lacks."""
    if not any(name.endswith(".safetensors") for name in names):
        return True
    counts = [int(match[1]) for match in map(_CHECKPOINT_SHARD.search, names) if match]
    return len(counts) >= max(counts, default=0) and any(name.startswith(("tokenizer", "tekken")) for name in names)


def quant_of(name: str) -> str | None:
    found = _QUANT.findall(Path(name).name.upper()) or _QUANT.findall(name.upper())
    return found[-1] if found else None


def _models(names: Collection[str]) -> list[str]:
    """The first shard of each."""
    return sorted({_shards(name)[0] for name in names if name.endswith(".gguf") and "mmproj" not in name.lower()})


def _no_such_quant(where: str, quant: str | None, models: list[str]) -> NoSuchQuant:
    if not models:
        return NoSuchQuant(f"{where} has no GGUF file. Name a repository or folder that has.")
    quants = sorted(set(filter(None, map(quant_of, models))))
    return NoSuchQuant(f"{where} has no GGUF of quant '{quant}'. {choices(str(quant), quants, 60)}")


def _choose(profile: Profile, names: Collection[str], where: str) -> list[str]:
    """The shards of the profile's file or quant."""
    models = _models(names)
    if profile.file:
        if profile.file not in names:
            raise BadInput(f"{where} has no file '{profile.file}'. {choices(profile.file, models)}")
        matches = [profile.file]
    else:
        matches = [name for name in models if profile.quant in (None, quant_of(name))]
    if not matches:
        raise _no_such_quant(where, profile.quant, models)
    if len(matches) > 1:
        raise BadInput(f"{where} has several models. Set `quant` or `file` to pick one of: {', '.join(matches[:24])}.")
    _check_quant(profile, matches[0], {})
    if missing := [shard for shard in _shards(matches[0]) if shard not in names]:
        raise BadInput(f"{where} lacks the shard {missing[0]}. All shards must be in one folder.")
    return _shards(matches[0])


def _shards(name: str) -> list[str]:
    match = _SHARD.search(name)
    if not match:
        return [name]
    return [f"{name[: match.start()]}-{number:05d}-of-{match[2]}.gguf" for number in range(1, int(match[2]) + 1)] or [
        name
    ]


def _local_gguf(profile: Profile, path: Path) -> Weights:
    if path.is_dir():
        names = _choose(profile, [str(file.relative_to(path)) for file in path.rglob("*.gguf")], str(path))
        files = [path / name for name in names]
    else:
        files = [path.with_name(name) for name in _shards(path.name)]
    if missing := [file for file in files if not file.is_file()]:
        raise BadInput(f"The shard {missing[0]} is missing. All shards must be in one folder.")
    header = gguf_header(files[0])
    _check_quant(profile, files[0].name, header)
    return Weights(files[0], files, sum(file.stat().st_size for file in files), header)


def gguf_header(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            return read_header(file)
    except (OSError, ValueError):
        return {}  # the server will say what is wrong with it, in its own words


def _check_quant(profile: Profile, name: str, header: Json) -> None:
    """A score must not be filed under another quant's name."""
    if not profile.quant:
        return
    from gguf import LlamaFileType

    types = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
    named, stated = quant_of(name), types.get(header.get("general.file_type", -1))
    # Headers have no names for mixtures like UD-Q4_K_XL, and give the nearest plain type.
    if named and (named not in types.values() or not stated):
        stated = None
    found = stated or named
    is_nearest = stated and not named and profile.quant not in types.values() and stated[:2] in profile.quant
    if found not in (None, profile.quant) and not is_nearest:
        raise BadInput(
            f"Profile '{profile.name}' asks for quant {profile.quant}, but {name} is {found}. "
            f'Use the right file, or extend the profile with quant = "{found}".'
        )


def _converted(profile: Profile) -> Weights:
    from rig.servers.convert import QUANTS, SOURCE_FILES, convert

    quant = profile.quant or "F16"
    if quant not in QUANTS:
        raise BadInput(f"`convert` cannot write quant '{quant}'. {choices(quant, QUANTS)}")

    def choose(names: Collection[str]) -> list[str]:
        if not set(SOURCE_FILES) <= set(names):
            raise BadInput(f"`convert` knows only the SmolLM2 models, and {profile.model} is not one.")
        return list(SOURCE_FILES)

    repository = _repository(profile, choose)
    target = cache("converted", repository.commit) / f"{Path(repository.name).name}-{quant}.gguf"
    if not target.exists():
        repository.download(list(SOURCE_FILES))
        log.info("Converting %s to GGUF (%s)", repository.name, quant)
        with replacing(target) as draft:
            convert(repository.folder, draft, quant)
    return Weights(target, [target], target.stat().st_size, gguf_header(target))
