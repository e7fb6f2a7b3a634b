"""Work that tau2 repeats for every episode, done once before the worker forks. No result changes."""

import hashlib
import json
import os
import pickle
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

# Domains with large databases, which only their writing tools change.
HASHED_BY_WRITES = ("airline", "retail")
# These have thousands of tasks, and keep all their state in databases so small that a copy costs less than a fork.
TELECOM = ("telecom", "telecom-workflow")


def remembered_tasks(load: Callable[[], list[Any]], file: Path) -> list[Any]:
    """tau2 reads every task of a domain to give those of one split."""
    from tau2.data_model.tasks import Task

    with suppress(OSError, ValueError):
        return [Task.model_validate(each) for each in json.loads(file.read_bytes())]
    tasks = load()
    with suppress(OSError):  # a file that is cut short is no JSON, and is written again
        file.write_text(json.dumps([task.model_dump(mode="json") for task in tasks]))
    return tasks


def remember_tool_schemas() -> None:
    from tau2.environment import toolkit
    from tau2.environment.tool import Tool

    as_tool, schema = toolkit.as_tool, Tool.openai_schema.fget
    unbound: dict[Any, Any] = {}
    schemas: dict[Any, Any] = {}

    def bound(tool: Any, method: Any) -> Any:
        tool = tool.model_copy()
        tool._func = method
        return tool

    def parse_once(method: Any) -> Any:
        key = (getattr(method, "__func__", method), method.__doc__)
        if key not in unbound:
            unbound[key] = bound(as_tool(method), None)  # or it would keep its environment's database alive
        return bound(unbound[key], method)

    def schema_once(tool: Any) -> Any:
        key = (tool.name, tool._get_description(), tool.params)
        if key not in schemas:
            schemas[key] = schema(tool)
        return schemas[key]

    toolkit.as_tool = parse_once
    Tool.openai_schema = cached_property(schema_once)
    Tool.openai_schema.__set_name__(Tool, "openai_schema")


def stock_databases(build_environment: Callable[[], Any]) -> None:
    """Load untouched copies of the databases that an environment reads. Each fork takes its own."""
    from tau2.environment.db import DB
    from tau2.evaluator import evaluator

    # Grading builds an environment for the episode, one for the reference solution, and in v1.0.1 one to list tools.
    # A copy too many slows every fork, and one too few is loaded when it is needed.
    needed = 3 if hasattr(evaluator, "get_tool_types") else 2
    load = DB.load.__func__
    stock: dict[Any, list[Any]] = defaultdict(list)
    taken: list[Any] = []  # never freed, since freeing a database in a fork would copy all its pages

    def take(kind: Any, path: Any) -> Any:
        copies = stock[kind, path]
        taken.append(copies.pop() if copies else load(kind, path))
        return taken[-1]

    DB.load = classmethod(take)
    build_environment()
    taken.clear()
    for (kind, path), copies in stock.items():
        copies.extend(load(kind, path) for _ in range(needed))


def copy_databases(build_environment: Callable[[], Any]) -> None:
    """Read each database once, and give every environment an untouched copy, however many a fork builds."""
    from tau2.environment.db import DB

    load = DB.load.__func__
    pickled: Callable[..., bytes] = cache(lambda kind, path: pickle.dumps(load(kind, path)))
    DB.load = classmethod(lambda kind, path: pickle.loads(pickled(kind, path)))
    build_environment()


class StateHashes:
    """tau2's hash of a database, which is most of the cost of grading, by the writes that led to it."""

    def __init__(self, folder: Path) -> None:
        from tau2.environment.toolkit import ToolKitBase, ToolType

        self._folder, self._computed = folder, dict[str, str]()
        use_tool, hash_database = ToolKitBase.use_tool, ToolKitBase.get_db_hash

        def use_and_note(tools: Any, tool_name: str, **arguments: Any) -> Any:
            if tools.has_tool(tool_name) and tools.tool_type(tool_name) == ToolType.WRITE:
                vars(tools).setdefault("writes", []).append(json.dumps([tool_name, arguments], sort_keys=True))
            return use_tool(tools, tool_name, **arguments)

        def hash_once(tools: Any) -> str:
            key = hashlib.sha256("\n".join(vars(tools).get("writes", [])).encode()).hexdigest()
            if (folder / key).is_symlink():
                return os.readlink(folder / key)
            if key not in self._computed:
                self._computed[key] = hash_database(tools)
            return self._computed[key]

        ToolKitBase.use_tool, ToolKitBase.get_db_hash = use_and_note, hash_once

    def keep(self) -> None:
        """For later runs. Only the states of reference solutions recur often enough to be worth it."""
        for key, hashed in self._computed.items():
            with suppress(OSError):
                os.symlink(hashed, self._folder / key)  # a link is written whole, or not at all
