"""Finding a suite's files, and turning them into tasks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rig.schema.errors import BadInput, choices
from rig.schema.record import Json
from rig.suites.trace import public
from rig.suites.trace.documents import Flaw, Place, parse, reading, with_sorted_keys
from rig.suites.trace.endings import QUESTION_TOOL, REPORT, REPORT_TOOL
from rig.suites.trace.language import MAX_TASKS, Outline, OutlineFile, Shared, SuiteFile, Twin
from rig.suites.trace.padding import padded
from rig.suites.trace.template import Template
from rig.suites.trace.tools import ASK_USER, Tool, ask_user, read_tools, unwrapped
from rig.suites.trace.values import as_written
from rig.system.places import named, user_path

SUITE_FILE = "suite.json"
MAX_TOOLS = 500
DEFAULT_TURNS = 8
TWIN_SUFFIX = ".twin"
_BUILT_IN = {ASK_USER: ask_user(), REPORT: REPORT_TOOL}


@dataclass(frozen=True)
class TaskSet:
    name: str
    source: str
    trials: int
    tasks: dict[str, Template]
    reordered_tools: set[str]  # those that some task sends in another key order than their author's


def available() -> dict[str, Path]:
    return {name: path for name, path in named("tasks", "*").items() if path.is_dir() and _task_files(path)}


def load(reference: str, tools_file: str | None = None, pad_tools: int | None = None) -> TaskSet:
    """A suite by its name, else its path. A single file is read with the suite.json and toolsets beside it."""
    suites = available()
    path = suites.get(reference) or user_path(reference)
    source = reference if reference in suites else str(path)
    if not path.exists():
        raise BadInput(f"There is no suite, folder or file '{reference}'. {choices(reference, suites)}")
    files = _task_files(path) if path.is_dir() else [path]
    if not files:
        raise BadInput(f"{path} holds no task files. Add a .json file of tasks.")
    folder = _Folder(files, tools_file, pad_tools)
    tasks: dict[str, Template] = {}
    homes: dict[str, Path] = {}
    for file in files:
        with reading(file) as document:
            for place, task in folder.tasks_in(document):
                if task.id in tasks:
                    raise Flaw(place, f"a task in {homes[task.id].name} already has this id. Rename one.")
                if len(tasks) == MAX_TASKS:
                    raise Flaw((), f"the suite has more than the limit of {MAX_TASKS:,} tasks. Split it.")
                tasks[task.id], homes[task.id] = task, file
    if tools_file and folder.public_tools is None:
        raise BadInput(f"--tools is for files in the public tool-selection format, and {path} has none. Leave it out.")
    return TaskSet(path.stem, source, folder.settings.trials, tasks, folder.reordered_tools)


def _task_files(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("*") if path.suffix.lower() == ".json" and not path.name.startswith("."))
    return sorted(path for path in found if path.name != SUITE_FILE)


class _Folder:
    """What the files of one suite share."""

    def __init__(self, files: list[Path], tools_file: str | None, pad_tools: int | None) -> None:
        path = files[0].parent
        self._tools_file, self._pad_tools = tools_file, pad_tools
        self.reordered_tools: set[str] = set()
        self._toolset_files = {file.stem: file for file in _task_files(path / "toolsets")}
        self._toolsets: dict[str, list[Tool]] = {}
        self.public_tools: dict[str, Tool] | None = None
        self.settings = SuiteFile()
        if (settings := path / SUITE_FILE).exists() and settings not in files:  # a lone file may have any name
            with reading(settings) as document:
                self.settings = parse(SuiteFile, document)
                self._tools(self.settings.defaults, ("defaults",))

    def tasks_in(self, document: object) -> Iterator[tuple[Place, Template]]:
        if public.is_public(document):
            yield from public.translate(document, self._padded(self._public_tools()))
            return
        if isinstance(document, list):
            raise Flaw((), 'it should be one task, or {"tasks": [...]}. A list of tools belongs in toolsets/.')
        written: list[tuple[Place, Outline]]
        if isinstance(document, dict) and document.keys() & {"tasks", "defaults"}:
            file = parse(OutlineFile, document)
            defaults, written = file.defaults, [(("tasks", index), task) for index, task in enumerate(file.tasks)]
        else:
            defaults, written = Shared(), [((), parse(Outline, document))]
        shared_checks = [as_written(check) for layer in (defaults, self.settings.defaults) for check in layer.checks]
        earlier: dict[str, Template] = {}
        for place, each in written:
            if each.continues and each.continues not in earlier:
                advice = choices(each.continues, earlier)
                raise Flaw((*place, "continues"), f"no earlier task of this file has that id. {advice}")
            task = self._resolve(each, defaults, shared_checks, earlier.get(each.continues or ""), place)
            earlier[each.id] = task.validated(place)
            yield place, task
            if each.twin:
                yield place, _twin(task, each.twin, shared_checks, place)

    def _resolve(
        self, task: Outline, defaults: Shared, shared_checks: list[Any], before: Template | None, place: Place
    ) -> Template:
        layers = (task, defaults, self.settings.defaults)
        variables = {name: value for layer in reversed(layers) for name, value in layer.variables.items()}
        if before:
            variables = before.variables | {name: variables[name] for name in variables if name not in before.variables}
            variables |= task.variables
        body = {name: getattr(task, name) for name in ("messages", "mocks", "must_pass", "must_fail")}
        body["system"] = "\n\n".join(layer.system for layer in reversed(layers) if layer.system)
        body["checks"] = [*task.checks, *shared_checks]
        tools = self._tools(task, place) + self._tools(defaults, ("defaults",)) + self._tools(layers[-1], ())
        if any(tool is REPORT_TOOL for tool in tools):
            tools = [QUESTION_TOOL if tool is _BUILT_IN[ASK_USER] else tool for tool in tools]
        elif not (variables or task.twin or any(layer.keep_key_order for layer in layers)):
            # The first release sorted every key. A task that it could read keeps its prompts, and so its series.
            self.reordered_tools |= {each.name for each in tools if each.offered_text != each.alphabetical.offered_text}
            tools, body = [tool.alphabetical for tool in tools], with_sorted_keys(body)
        template = Template(
            id=task.id,
            tools=self._padded(_by_name(tools, (*place, "tools"))),
            max_turns=next((layer.max_turns for layer in layers if layer.max_turns), DEFAULT_TURNS),
            groups={way: name for layer in reversed(layers) for way, name in sorted(layer.groups.items())},
            body=body,
            variables=variables,
            drawn_as=task.id,
        )
        return _continuing(template, before) if before else template

    def _padded(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        return tools if self._pad_tools is None else padded(tools, self._pad_tools)

    def _tools(self, layer: Shared | Outline, place: Place) -> list[Tool]:
        tools: list[Tool] = []
        for index, entry in enumerate(layer.tools):
            tools += self._toolset(entry, (*place, "tools", index)) if isinstance(entry, str) else [unwrapped(entry)]
            if len(tools) > MAX_TOOLS:
                break  # `_by_name` refuses them
        return tools

    def _toolset(self, name: str, place: Place) -> list[Tool]:
        if name not in self._toolsets:
            if name not in self._toolset_files and name not in _BUILT_IN:
                known = [*self._toolset_files, *_BUILT_IN]
                raise Flaw(place, f"there is no toolsets/{name}.json in the suite's folder. {choices(name, known)}")
            self._toolsets[name] = (
                read_tools(self._toolset_files[name]) if name in self._toolset_files else [_BUILT_IN[name]]
            )
        return self._toolsets[name]

    def _public_tools(self) -> dict[str, Tool]:
        if not self._tools_file:
            raise Flaw((), "it is in the public tool-selection format. Give its tool schemas with --tools FILE.")
        if self.public_tools is None:
            try:
                self.public_tools = _by_name(read_tools(user_path(self._tools_file)), ())
            except Flaw as flaw:
                raise BadInput(f"{self._tools_file}: {flaw.message}") from None
        return self.public_tools


def _continuing(task: Template, before: Template) -> Template:
    if not before.variables:
        return replace(task, history=before.sample.opening)
    said = before.body["messages"]
    lines = [*before.earlier_lines, *(said if isinstance(said, list) else [{"user": said}])]
    return replace(task, history=before.history, earlier_lines=lines, drawn_as=before.drawn_as)


def _twin(trap: Template, twin: Twin, shared_checks: list[Any], place: Place) -> Template:
    for name in twin.variables:
        if name not in trap.variables:
            advice = choices(name, trap.variables)
            raise Flaw((*place, "twin", "variables", name), f"the task declares no such variable. {advice}")
    own: Json = {"checks": [*twin.checks, *shared_checks], "must_pass": twin.must_pass, "must_fail": twin.must_fail}
    own |= {"mocks": trap.body["mocks"] | twin.mocks} if twin.mocks else {}
    own |= {"messages": twin.messages} if twin.messages else {}
    task = replace(trap, id=trap.id + TWIN_SUFFIX, body=trap.body | own, twin_of=trap.id, overrides=twin.variables)
    return task.validated(place, own | {"variables": twin.variables})


def _by_name(tools: Iterable[Tool], place: Place) -> dict[str, Tool]:
    named_tools: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in named_tools:
            raise Flaw(place, f"the tool '{tool.name}' is offered twice. Keep one.")
        if len(named_tools) == MAX_TOOLS:
            raise Flaw(place, f"there are more than the limit of {MAX_TOOLS} tools. Offer fewer.")
        named_tools[tool.name] = tool
    return named_tools
