"""Everything that is changed around tau2: where its model calls go, and what it may read or draw at random."""

import importlib.util
import os
import random
import socket
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from pydantic_core import from_json, to_json


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._file = socket.socket(fileno=descriptor).makefile("rwb")
        self.news: Callable[[], list[Any]] = list  # messages that rig has not seen yet
        self._asked: dict[str, tuple[list[Any], Any]] = {}

    def send(self, message: dict[str, Any]) -> None:
        try:
            self._file.write(to_json({**message, "notes": self.news()}) + b"\n")
            self._file.flush()
        except OSError:
            os._exit(0)

    def exchange(self, message: dict[str, Any]) -> Any:
        self.send(message)
        try:
            return from_json(self._file.readline())
        except (OSError, ValueError):
            os._exit(0)  # rig has ended the episode

    def ask(self, role: str, messages: list[Any], tools: Any) -> Any:
        """Sends only what differs from the role's last request, which is most often the start of this one."""
        earlier, earlier_tools = self._asked.get(role, ([], None))
        self._asked[role] = messages, tools
        kept = len(earlier) if messages[: len(earlier)] == earlier else 0
        changed = {} if tools == earlier_tools else {"tools": tools}
        return self.exchange({"ask": {"role": role, "kept": kept, "messages": messages[kept:], **changed}})


channel: Channel


def connect(descriptor: int) -> Channel:
    global channel
    channel = Channel(descriptor)
    return channel


def _completion(model: str, messages: list[Any], tools: Any = None, **_: Any) -> Any:
    """Stands in for litellm's. The model's name carries the role; tau2 names the judge's itself."""
    role = model if model in ("agent", "user") else "judge"
    reply = channel.ask(role, [_as_sent(each) for each in messages], tools)
    calls = [
        SimpleNamespace(id=call["id"], function=SimpleNamespace(name=call["name"], arguments=call["arguments"]))
        for call in reply["tool_calls"]
    ]
    message = SimpleNamespace(role="assistant", content=reply["content"], tool_calls=calls)
    choice = SimpleNamespace(finish_reason=reply["finish_reason"], message=message, to_dict=dict)
    return SimpleNamespace(model=role, choices=[choice], get=lambda _: None, to_dict=dict)


def _as_sent(message: dict[str, Any]) -> dict[str, Any]:
    """litellm drops a message's empty fields before it sends it."""
    return {key: value for key, value in message.items() if value is not None}


def _stand_in(name: str, **members: Any) -> None:
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


def _nothing(*_: Any, **__: Any) -> None:
    pass


def install(data: str) -> None:
    """Call before anything imports tau2."""
    from loguru import logger

    logger.remove()
    if not importlib.util.find_spec("pandas"):  # only tau2's own tables of results use it
        _stand_in("pandas", DataFrame=object)
    _stand_in("dotenv", load_dotenv=_nothing)
    _stand_in("litellm", completion=_completion, completion_cost=lambda **_: 0.0, disable_cache=_nothing)
    _stand_in("litellm.caching")
    _stand_in("litellm.caching.caching", Cache=object)
    _stand_in("litellm.main", ModelResponse=object, Usage=object)

    os.environ["TAU2_DATA_DIR"] = data
    for module in ("tau2.utils", "tau2.utils.utils"):  # older versions ignore the variable
        vars(importlib.import_module(module))["DATA_DIR"] = Path(data)
    _repeat_random_ids()


def _repeat_random_ids() -> None:
    """Tools mint ids. Each environment draws the same ones, so that a replay and the grader see what play saw."""
    from tau2.environment.environment import Environment

    ids = random.Random()
    set_state = Environment.set_state

    def set_state_and_rewind(*args: Any, **kwargs: Any) -> Any:
        ids.seed(0)
        random.seed(0)
        return set_state(*args, **kwargs)

    Environment.set_state = set_state_and_rewind
    uuid.uuid4 = lambda: uuid.UUID(int=ids.getrandbits(128), version=4)


def stop_retrieval_clock() -> None:
    """A search's result says how many milliseconds it took, so no two plays of an episode would match."""
    vars(importlib.import_module("tau2.knowledge.pipeline"))["time"] = SimpleNamespace(perf_counter=lambda: 0.0)
