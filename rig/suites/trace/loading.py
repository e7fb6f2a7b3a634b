"""Finding a suite's files, and turning them into tasks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rig.schema.errors import BadInput, choices
from rig.suites.trace import public
from rig.suites.trace.documents import Flaw, Place, parse, reading
from rig.suites.trace.language import MAX_TASKS, Line, Shared, SuiteFile, TaskFile, WrittenTask
from rig.suites.trace.references import verify
from rig.suites.trace.task import TraceTask, opening_of
from rig.suites.trace.tools import ASK_USER, Tool, ask_user, read_tools, unwrapped
from rig.system.places import named, user_path

SUITE_FILE = "suite.json"
MAX_TOOLS = 500
DEFAULT_TURNS = 8


@dataclass(frozen=True)
class TaskSet:
    name: str
    source: str
    trials: int
    tasks: dict[str, TraceTask]


def available() -> dict[str, Path]:
    return {name: path for name, path in named("tasks", "*").items() if path.is_dir() and _task_files(path)}


def load(reference: str, tools_file: str | None = None) -> TaskSet:
    """A suite by its name, else its path. A single file is read with the suite.json and toolsets beside it."""
    suites = available()
    path = suites.get(reference) or user_path(reference)
    source = reference if reference in suites else str(path)
    if not path.exists():
        raise BadInput(f"There is no suite, folder or file '{reference}'. {choices(reference, suites)}")
    files = _task_files(path) if path.is_dir() else [path]
    if not files:
        raise BadInput(f"{path} holds no task files. Add a .json file of tasks.")
    folder = _Folder(files, tools_file)
    tasks: dict[str, TraceTask] = {}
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
    return TaskSet(path.stem, source, folder.settings.trials, tasks)


def _task_files(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("*") if path.suffix.lower() == ".json" and not path.name.startswith("."))
    return sorted(path for path in found if path.name != SUITE_FILE)


class _Folder:
    """What the files of one suite share."""

    def __init__(self, files: list[Path], tools_file: str | None) -> None:
        path = files[0].parent
        self._tools_file = tools_file
        self._toolset_files = {file.stem: file for file in _task_files(path / "toolsets")}
        self._toolsets: dict[str, list[Tool]] = {}
        self.public_tools: dict[str, Tool] | None = None
        self.settings = SuiteFile()
        if (settings := path / SUITE_FILE).exists() and settings not in files:  # a lone file may have any name
            with reading(settings) as document:
                self.settings = parse(SuiteFile, document)
                self._tools(self.settings.defaults, ("defaults",))

    def tasks_in(self, document: object) -> Iterator[tuple[Place, TraceTask]]:
        if public.is_public(document):
            yield from public.translate(document, self._public_tools())
            return
        if isinstance(document, list):
            raise Flaw((), 'it should be one task, or {"tasks": [...]}. A list of tools belongs in toolsets/.')
        written: list[tuple[Place, WrittenTask]]
        if isinstance(document, dict) and document.keys() & {"tasks", "defaults"}:
            file = parse(TaskFile, document)
            defaults, written = file.defaults, [(("tasks", index), task) for index, task in enumerate(file.tasks)]
        else:
            defaults, written = Shared(), [((), parse(WrittenTask, document))]
        earlier: dict[str, TraceTask] = {}
        for place, each in written:
            earlier[each.id] = task = self._resolve(each, defaults, earlier, place)
            verify(task, place)
            yield place, task

    def _resolve(self, task: WrittenTask, defaults: Shared, earlier: dict[str, TraceTask], place: Place) -> TraceTask:
        if task.continues and task.continues not in earlier:
            advice = choices(task.continues, earlier)
            raise Flaw((*place, "continues"), f"no earlier task of this file has that id. {advice}")
        history = earlier[task.continues].opening if task.continues else []
        lines = [Line(user=task.messages)] if isinstance(task.messages, str) else task.messages
        layers = (task, defaults, self.settings.defaults)
        tools = self._tools(task, place) + self._tools(defaults, ("defaults",)) + self._tools(layers[-1], ())
        return TraceTask(
            id=task.id,
            system="\n\n".join(layer.system for layer in reversed(layers) if layer.system),
            opening=opening_of(lines, history, (*place, "messages")),
            tools=_by_name(tools, (*place, "tools")),
            max_turns=next((layer.max_turns for layer in layers if layer.max_turns), DEFAULT_TURNS),
            checks=[check for layer in layers for check in layer.checks],
            groups={way: name for layer in reversed(layers) for way, name in layer.groups.items()},
            mocks={tool: rules if isinstance(rules, list) else [rules] for tool, rules in task.mocks.items()},
            must_pass=task.must_pass,
            must_fail=task.must_fail,
        )

    def _tools(self, layer: Shared, place: Place) -> list[Tool]:
        tools: list[Tool] = []
        for index, entry in enumerate(layer.tools):
            tools += self._toolset(entry, (*place, "tools", index)) if isinstance(entry, str) else [unwrapped(entry)]
            if len(tools) > MAX_TOOLS:
                break  # `_by_name` refuses them
        return tools

    def _toolset(self, name: str, place: Place) -> list[Tool]:
        if name not in self._toolsets:
            if name not in self._toolset_files and name != ASK_USER:
                known = [*self._toolset_files, ASK_USER]
                raise Flaw(place, f"there is no toolsets/{name}.json in the suite's folder. {choices(name, known)}")
            self._toolsets[name] = (
                read_tools(self._toolset_files[name]) if name in self._toolset_files else [ask_user()]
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


def _by_name(tools: Iterable[Tool], place: Place) -> dict[str, Tool]:
    named_tools: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in named_tools:
            raise Flaw(place, f"the tool '{tool.name}' is offered twice. Keep one.")
        if len(named_tools) == MAX_TOOLS:
            raise Flaw(place, f"there are more than the limit of {MAX_TOOLS} tools. Offer fewer.")
        named_tools[tool.name] = tool
    return named_tools
