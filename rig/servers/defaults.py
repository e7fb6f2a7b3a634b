"""The settings for weights that come without a profile."""

import re

from rig.hardware.discovery import find_gpus
from rig.schema.errors import BadInput
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.weights import gguf_header
from rig.system.places import user_path

DEFAULT_CONTEXT = 32768


def is_gguf(reference: str) -> bool:
    return reference.lower().endswith(".gguf")


def gguf_profile(reference: str, like: Profile | None) -> Profile:
    """A profile named after a file, with the settings of `like` or else the defaults."""
    path = user_path(reference)
    if not path.is_file():
        raise BadInput(f"There are no weights at {path}. Correct that path.")
    if like is None:
        like = Profile(name="", context=default_context(gguf_header(path)), gpu_layers="all" if find_gpus() else 0)
    elif like.engine in ("endpoint", "vllm"):
        raise BadInput(f"'{like.name}' does not load GGUF files. Give --like a llama.cpp profile.")
    own = {"name": re.sub(r"-\d{5}-of-\d{5}$", "", path.stem), "source": str(path), "weights": str(path)}
    others = {"model": None, "revision": None, "quant": None, "file": None, "convert": False}
    return like.model_copy(update=own | others | {"like": like.source, "description": "", "note": ""})


def default_context(shape: Json) -> int:
    """`shape` is a GGUF header or a checkpoint's config.json."""
    trained = trained_context(shape) or shape.get("text_config", shape).get("max_position_embeddings")
    return min(DEFAULT_CONTEXT, trained or DEFAULT_CONTEXT)


def trained_context(header: Json) -> int | None:
    """That of a GGUF file. llama-server gives no more, whatever it is asked for."""
    length = header.get(f"{header.get('general.architecture')}.context_length")
    return length // 256 * 256 or None if isinstance(length, int) else None
