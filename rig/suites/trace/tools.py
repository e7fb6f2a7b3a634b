"""A tool on offer, written in OpenAI's form or in a short one."""

import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from rig.schema.record import Json, digest
from rig.suites.trace.documents import Written, parse, reading, with_sorted_keys
from rig.suites.trace.sizes import tokens_in

ASK_USER = "ask_user"
_TYPES = ("string", "integer", "number", "boolean", "object")


def _expand(short: str) -> Json:
    """The schema of "TYPE: description", where TYPE may be "string[]" or a choice like "draft|sent"."""
    kind, _, description = (part.strip() for part in short.partition(":"))
    item = kind.removesuffix("[]")
    if item not in _TYPES and "|" not in item:
        raise ValueError(f'write "TYPE: description", where TYPE is {", ".join(_TYPES)}, a|b|c, or one with [] added')
    schema: Json = {"type": item}
    if item not in _TYPES:
        schema = {"type": "string", "enum": [choice.strip() for choice in item.split("|")]}
    if item != kind:
        schema = {"type": "array", "items": schema}
    return schema | ({"description": description} if description else {})


def _expands(short: str) -> str:
    _expand(short)
    return short


class Tool(Written):
    name: str = Field(pattern=r"^[\w.-]+$")
    description: str = ""
    args: dict[str, Annotated[str, AfterValidator(_expands)] | Json] = Field(
        {}, description='Each is "TYPE: description" or a JSON Schema. A name that ends in ? is optional.'
    )
    parameters: Json | None = Field(None, description="A whole JSON Schema, in place of args.")
    strict: bool | None = Field(None, description="Accepted from OpenAI's form, and not sent.")
    result: Any = Field({"ok": True}, description="What it returns in a task that has no mock for it.")
    distractor: Literal["irrelevant", "near_miss"] | None = None

    @model_validator(mode="after")
    def _one_schema(self) -> Self:
        if self.args and self.parameters is not None:
            raise ValueError("give either args or parameters, not both")
        if not isinstance(self.properties, dict):
            raise ValueError("parameters.properties should be an object, in { }")
        if not isinstance(self.required, list) or not all(isinstance(name, str) for name in self.required):
            raise ValueError("parameters.required should be a list of names")
        if self.args and len(self.properties) < len(self.args):
            raise ValueError("an argument is both required and optional. Keep one")
        return self

    @cached_property
    def argument_schema(self) -> Json:
        properties = {
            name.removesuffix("?"): _expand(kind) if isinstance(kind, str) else kind for name, kind in self.args.items()
        }
        required = [name for name in self.args if not name.endswith("?")]
        return self.parameters or {"type": "object", "properties": properties, "required": required}

    @property
    def properties(self) -> Any:
        return self.argument_schema.get("properties", {})

    @property
    def required(self) -> Any:
        return self.argument_schema.get("required", [])

    @cached_property
    def offered(self) -> Json:
        """All that the agent sees of it."""
        function = {"name": self.name, "description": self.description, "parameters": self.argument_schema}
        return {"type": "function", "function": function}

    @cached_property
    def offered_text(self) -> str:
        return json.dumps(self.offered, ensure_ascii=False)

    @cached_property
    def tokens(self) -> int:
        return tokens_in(self.offered_text)

    @cached_property
    def alphabetical(self) -> "Tool":
        """As it is sent in a task that does not keep its key order."""
        return Tool.model_validate(with_sorted_keys(self.model_dump(exclude_unset=True)))

    @cached_property
    def fingerprint(self) -> str:
        """A digest ignores the order of keys, so any but the alphabetical one is added."""
        sent, in_order = ([tool.offered_text, json.dumps(tool.result)] for tool in (self, self.alphabetical))
        return digest([self.offered, self.result, self.distractor, *([] if sent == in_order else sent)])


class WrappedTool(Written):
    """OpenAI's form."""

    type: Literal["function"] = "function"
    function: Tool


def _form(tool: object) -> str:
    return "<wrapped>" if isinstance(tool, dict) and "function" in tool else "<bare>"


AnyTool = Annotated[Annotated[Tool, Tag("<bare>")] | Annotated[WrappedTool, Tag("<wrapped>")], Discriminator(_form)]


class _ToolsFile(Written):
    tools: list[AnyTool]


def unwrapped(tool: AnyTool) -> Tool:
    return tool.function if isinstance(tool, WrappedTool) else tool


def read_tools(path: Path) -> list[Tool]:
    with reading(path) as document:
        if isinstance(document, dict):
            return [unwrapped(tool) for tool in parse(_ToolsFile, document).tools]
        return [unwrapped(tool) for tool in parse(list[AnyTool], document)]


def ask_user() -> Tool:
    return Tool(
        name=ASK_USER,
        description="Ask the user a question. Your work stops until they answer.",
        args={"question": "string: The question, with what the user needs to know to answer it."},
    )
