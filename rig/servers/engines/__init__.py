"""One module for each engine."""

from rig.schema.errors import BadInput, choices
from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.servers.engines.base import Engine
from rig.servers.engines.endpoint import Endpoint
from rig.servers.engines.llama_cpp import LlamaCpp
from rig.servers.engines.llama_cpp_python import LlamaCppPython
from rig.servers.engines.vllm import Vllm

ENGINES: dict[str, type[Engine]] = {engine.name: engine for engine in (LlamaCpp, Vllm, LlamaCppPython, Endpoint)}


def revealed_engine(effective: ServerInfo) -> type[Engine]:
    """What a server turned out to be, whether rig launched it or not."""
    return ENGINES.get(effective.engine or "", Endpoint)


def engine_for(profile: Profile) -> Engine:
    if profile.engine not in ENGINES:
        raise BadInput(
            f"Profile '{profile.name}' has an unknown engine, '{profile.engine}'. {choices(profile.engine, ENGINES)}"
        )
    return ENGINES[profile.engine](profile)
