"""A task as it is declared, from which each trial's problem is drawn."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rig.schema.chat import Message
from rig.schema.episode import EpisodeOver, Outcome
from rig.schema.record import Json, digest
from rig.suites.trace import drawing
from rig.suites.trace.documents import Flaw, Place, field_name, parse
from rig.suites.trace.filling import Substitution, is_drawn
from rig.suites.trace.functions import plain
from rig.suites.trace.language import Body, Line
from rig.suites.trace.references import verify
from rig.suites.trace.task import TraceTask, opening_of
from rig.suites.trace.tools import Tool

TWIN_SEED_OFFSET = 1_000_001  # above every trial's seed


@dataclass(frozen=True, eq=False)
class Template:
    id: str
    tools: dict[str, Tool]
    max_turns: int
    groups: dict[str, str]
    body: Json  # the fields of a Body, before their variables are filled in
    history: list[Message] = field(default_factory=list)  # of the tasks that it continues, up to the first that varies
    earlier_lines: list[Any] = field(default_factory=list)  # of the rest of them
    variables: Json = field(default_factory=dict)
    drawn_as: str = ""  # the task whose draw it shares
    twin_of: str | None = None
    overrides: Json = field(default_factory=dict)  # the variables in which a twin differs

    @cached_property
    def sample(self) -> TraceTask:
        """One problem, perhaps with its filler cut short. Raises a Flaw if the task is invalid."""
        try:
            return self._problem(0, is_abridged=True)
        except Flaw:
            return self._problem(0)  # it may need all of its filler

    def for_trial(self, seed: int) -> TraceTask:
        """A twin plays another draw than its trap, or their first requests would be the same one twice."""
        return self.draw(seed + TWIN_SEED_OFFSET if self.twin_of else seed)

    def draw(self, seed: int) -> TraceTask:
        try:
            return self._problem(seed) if self.variables else self.sample
        except Flaw as flaw:
            reason = f"with seed {seed}, field {field_name(flaw.place)}: {flaw.message.removesuffix('.')}"
            raise EpisodeOver(Outcome.GRADER_ERROR, f"the task cannot be drawn {reason}") from None

    def _problem(self, seed: int, is_abridged: bool = False) -> TraceTask:
        written, lines, recorded = self.body, self.earlier_lines, {}
        if self.variables:
            draw = drawing.Draw(seed, self.drawn_as, is_abridged)
            values = draw.values(self.variables, self.overrides)
            written = plain(Substitution().filled(written, values, ()))
            lines = plain(Substitution().filled(lines, values, ("continues",)))
            recorded = {} if is_abridged else draw.summary(values)
        body = parse(Body, written)
        history = opening_of(parse(list[Line], lines, ("continues",)), self.history, ()) if lines else self.history
        own = [Line(user=body.messages)] if isinstance(body.messages, str) else body.messages
        task = TraceTask(
            id=self.id,
            system=body.system,
            opening=opening_of(own, history, ("messages",)),
            tools=self.tools,
            max_turns=self.max_turns,
            checks=body.checks,
            groups=self.groups,
            mocks={tool: rules if isinstance(rules, list) else [rules] for tool, rules in body.mocks.items()},
            must_pass=body.must_pass,
            must_fail=body.must_fail,
            drawn=recorded,
        )
        verify(task, ())
        return task

    def validated(self, place: Place, own_fields: Json | None = None) -> "Template":
        """`own_fields` are a twin's, to say whether a flaw is in it or in its trap."""
        try:
            _ = self.sample
        except Flaw as flaw:
            is_twins = own_fields is not None and flaw.place[:1] and flaw.place[0] in own_fields
            raise Flaw((*place, *(["twin"] if is_twins else []), *flaw.place), flaw.message) from None
        return self

    @property
    def varies(self) -> bool:
        """Whether the draw changes what the agent sees. Constants, and variables that go unused, do not."""
        seen = [self.earlier_lines, *(self.body.get(name) for name in ("system", "messages", "mocks"))]
        return bool(self.variables) and is_drawn(seen, self.variables | self.overrides)

    @property
    def prefix(self) -> str | None:
        """The same for tasks whose requests start alike. None if that start changes with the draw."""
        if self.variables and "${" in self.body["system"]:
            return None
        return digest([self.sample.system, [tool.offered_text for tool in self.tools.values()]])[:16]

    def fingerprint(self) -> str:
        """Of all that can change a request or a result. Examples cannot."""
        if not self.variables and not self.twin_of:
            return self.sample.fingerprint()
        played = [self.body.get(name) for name in ("system", "messages", "mocks", "checks")]
        # As text, since the order of keys is part of what the agent sees.
        declared = json.dumps([played, self.earlier_lines, self.variables, self.overrides])
        history = [message.model_dump(exclude_defaults=True) for message in self.history]
        return digest([self.sample.setting(), history, declared, self.drawn_as, self.twin_of, drawing.VERSION])
