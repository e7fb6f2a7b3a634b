"""Reading files that people write, and writing files that must never be half there."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rig.schema.errors import BadInput, choices
from rig.schema.record import Json, digest, flattened
from rig.schema.units import size
from rig.system.places import cache
from rig.system.progress import Progress

Model = TypeVar("Model", bound=BaseModel)
MAX_TOML_BYTES = 2**20
# What copying from a web page or a chat leaves in a file.
_PASTED = {
    r"\A\s*```": "Remove the ``` lines around it",
    "\u00a0": "Replace its non-breaking spaces with plain ones",
    "[\u201c\u201d]": "Replace its curly quotes with straight ones",
    r"\r(?!\n)": "Save it with LF or CRLF line ends",
}


def read_text(path: Path, most_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
        if len(raw) > most_bytes:
            raise BadInput(f"{path} is larger than the limit of {size(most_bytes)}. Is it the right file?")
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def read_toml(path: Path) -> Json:
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        pasted = (remedy for debris, remedy in _PASTED.items() if re.search(debris, text))
        raise BadInput(f"{path} is not valid TOML: {error}. {next(pasted, 'Text values need quotes')}.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to read.") from None


def as_toml(table: Json) -> str:
    return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in flattened(table))


def validate(model: type[Model], data: object, origin: object) -> Model:
    """Validate what a user wrote. The error never repeats a value, which might be a secret."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise BadInput(f"{origin}: {_explain(model, error.errors()[0])}") from None


def _explain(root: type[BaseModel], problem: ErrorDetails) -> str:
    model, keys = root, list[str]()
    for key in map(str, problem["loc"]):
        if key in model.model_fields:
            keys.append(key)
            model = _tables(model).get(key, model)
        elif problem["type"] == "extra_forbidden" and key == problem["loc"][-1]:
            homes = [f"under [{name}]" for name, table in _tables(root).items() if key in table.model_fields]
            if homes := homes or ["at the top of the file, above any [section]"] * (key in root.model_fields):
                return f"'{key}' belongs {' or '.join(homes)}."
            return f"unknown key '{'.'.join([*keys, key])}'. {choices(key, model.model_fields, most=40)}"
    return f"{'.'.join(keys)}: {problem['msg'].removeprefix('Value error, ')}."


def _tables(model: type[BaseModel]) -> dict[str, type[BaseModel]]:
    kinds = {name: field.annotation for name, field in model.model_fields.items()}
    return {name: kind for name, kind in kinds.items() if isinstance(kind, type) and issubclass(kind, BaseModel)}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is whole and on the disk."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder. Name a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_chunks(path: Path, chunks: Iterable[str]) -> None:
    """For text that is made as it is written, and may hold what a model wrote but UTF-8 cannot."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(chunks)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered_sha256(path: Path) -> str:
    """The hash of a large file, read once. The change time is in the key, since no edit can put it back."""
    stat = path.stat()
    memo = cache("hashes") / digest([str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    if not memo.exists():
        hashed, progress = hashlib.sha256(), Progress(f"Hashing {path.name}", stat.st_size)
        with path.open("rb") as file:
            while block := file.read(2**22):
                hashed.update(block)
                progress.advance(len(block))
        write_text(memo, hashed.hexdigest())
    return memo.read_text()
