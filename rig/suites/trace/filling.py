"""Putting the values of variables into a task's JSON."""

import json
import re
from decimal import Decimal
from typing import Any

from rig.schema.record import Json
from rig.suites.trace.documents import Flaw, Place, parse
from rig.suites.trace.expressions import Evaluator, Scope, TooMuch
from rig.suites.trace.functions import written
from rig.suites.trace.generators import GENERATORS, Each

# No braces inside, so a mock's "${{amount}}" is still a dollar sign and an argument.
_EXPRESSION = re.compile(r"\$\{([^{}]+)\}")
_EACH = "$each"
_FOR_EACH_ITEM = {"$list", "with", "give"}
_RANDOM = re.compile("|".join(re.escape(f'"{key}":') for key in [*GENERATORS.keys() - {"$list"}, "insert"]))


def names_in(template: Any) -> set[str]:
    """Every word of its expressions, and so every variable that it may use."""
    if isinstance(template, str):
        return {name for text in _EXPRESSION.findall(template) for name in re.findall(r"\w+", text)}
    parts = [*template, *template.values()] if isinstance(template, dict) else template
    return set[str]().union(*map(names_in, parts)) if isinstance(parts, list) else set()


def is_drawn(template: Any, variables: Json) -> bool:
    """Whether it uses a variable that draws a value, directly or through others."""
    used = names_in(template)
    for name, declared in reversed(variables.items()):
        if name in used:
            if _RANDOM.search(json.dumps(declared)):
                return True
            used |= names_in(declared)
    return False


class Substitution:
    def __init__(self) -> None:
        self._evaluator = Evaluator()

    def filled(self, template: Any, scope: Scope, place: Place) -> Any:
        template = Decimal(repr(template)) if isinstance(template, float) else template
        try:
            self._evaluator.charge_for(template)
            if isinstance(template, str):
                return self._text(template, scope, place) if "${" in template else template
            if isinstance(template, list):
                return self._list(template, scope, place)
            if isinstance(template, dict):
                return self._object(template, scope, place)
        except TooMuch as error:
            raise Flaw(place, str(error)) from None
        return template

    def _text(self, text: str, scope: Scope, place: Place) -> Any:
        def value(match: re.Match[str]) -> Any:
            try:
                return self._evaluator.evaluate(match[1], scope)
            except ValueError as error:
                reason = str(error)
                raise Flaw(place, f"in {match[0][:80]}, {reason}{'' if reason.endswith('?') else '.'}") from None

        whole = _EXPRESSION.fullmatch(text)
        return value(whole) if whole else _EXPRESSION.sub(lambda match: written(value(match)), text)

    def _list(self, template: list[Any], scope: Scope, place: Place) -> list[Any]:
        items: list[Any] = []
        for index, inner in enumerate(template):
            value = self.filled(inner, scope, (*place, index))
            items += value if isinstance(inner, dict) and _EACH in inner else [value]
        return items

    def _object(self, template: Json, scope: Scope, place: Place) -> Any:
        if _EACH in template:
            each = parse(Each, self._settings(template, scope, place), place)
            scopes = enumerate({**scope, each.name: item} for item in each.items)
            return [self.filled(each.give, inner | {"index": at}, (*place, "give", at)) for at, inner in scopes]
        if kind := next((key for key in template if key in GENERATORS), None):
            return self._generated(kind, template, scope, place)
        return self._record(template, scope, place)

    def _record(self, template: Json, scope: Scope, place: Place) -> Json:
        return {
            written(self.filled(key, scope, place)) if "${" in key else key: self.filled(inner, scope, (*place, key))
            for key, inner in template.items()
        }

    def _settings(self, template: Json, scope: Scope, place: Place) -> Json:
        return {
            key: inner if key in _FOR_EACH_ITEM else self.filled(inner, scope, (*place, key))
            for key, inner in template.items()
        }

    def _generated(self, kind: str, template: Json, scope: Scope, place: Place) -> Any:
        raise Flaw(
            place, f"{kind} draws a value, so it belongs in variables. Declare it there, and use ${{NAME}} here."
        )
