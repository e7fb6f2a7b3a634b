"""Work that tau2 repeats for every episode, done once before the worker forks. No result changes."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

# Grading holds two environments at once: the episode's and the reference solution's.
STOCK = 2


def remember_tool_schemas() -> None:
    from tau2.environment.tool import Tool

    parse, schema = Tool.parse_data, Tool.openai_schema.fget
    parsed: dict[Any, Any] = {}
    schemas: dict[Any, Any] = {}

    def parse_once(signature: Any, docstring: str | None, predefined: dict[str, Any]) -> Any:
        key = (str(signature), docstring, tuple(predefined))
        if key not in parsed:
            parsed[key] = parse(signature, docstring, predefined)
        return parsed[key]

    def schema_once(tool: Any) -> Any:
        key = (tool.name, tool._get_description(), tool.params)
        if key not in schemas:
            schemas[key] = schema(tool)
        return schemas[key]

    Tool.parse_data = staticmethod(parse_once)
    Tool.openai_schema = property(schema_once)


def stock_databases(build_environment: Callable[[], Any]) -> None:
    """Load untouched copies of the databases that an environment reads. Each fork takes its own."""
    from tau2.environment.db import DB

    load = DB.load.__func__
    stock: dict[Any, list[Any]] = defaultdict(list)

    def take(kind: Any, path: Any) -> Any:
        copies = stock[kind, path]
        return copies.pop() if copies else load(kind, path)

    DB.load = classmethod(take)
    build_environment()
    for (kind, path), copies in stock.items():
        copies.extend(load(kind, path) for _ in range(STOCK))
