"""Drawing a task's variables. Each value is a hash of the seed, the task and its own place, and of nothing else."""

import hashlib
import re
import string
from collections.abc import Callable, Sequence
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar

from rig.schema.errors import choices
from rig.schema.record import Json
from rig.schema.units import plural
from rig.suites.trace import generators as g
from rig.suites.trace import words
from rig.suites.trace.documents import Flaw, Place, parse
from rig.suites.trace.expressions import Scope
from rig.suites.trace.filling import Substitution, names_in
from rig.suites.trace.functions import plain, written
from rig.suites.trace.sizes import tokens_in
from rig.suites.trace.values import Operators, as_text

VERSION = 1  # part of the hash of a task with variables: raise it if a seed comes to give other values
MAX_ATTEMPTS = 200
MAX_RECORDED = 300  # characters of one value
_ABRIDGED_TOKENS = 60

_CAPITALS = "ABCDEFGHJKLMNPQRSTUVWXYZ"  # without I and O, which pass for digits
_ALPHABETS = {"#": string.digits, "@": _CAPITALS, "%": "0123456789abcdef", "*": _CAPITALS + string.digits}
_OPERATORS = [str(field.alias) for field in Operators.model_fields.values()]

Option = TypeVar("Option")


class _Random:
    """The `random` module promises the same choices only within one version of Python."""

    def __init__(self, key: str) -> None:
        self._key, self._used = key, count()

    def below(self, limit: int) -> int:
        return int.from_bytes(hashlib.sha256(f"{self._key}/{next(self._used)}".encode()).digest()[:16]) % limit

    def pick(self, options: Sequence[Option]) -> Option:
        return options[self.below(len(options))]


class Draw(Substitution):
    """`is_abridged` cuts filler short, for a quick look at whether a task is valid."""

    def __init__(self, seed: int, task_id: str, is_abridged: bool = False) -> None:
        super().__init__()
        self._key, self._is_abridged = f"{seed}/{task_id}", is_abridged
        self._owners: dict[tuple[str, str], Place] = {}
        self._alphabets: dict[str, list[str]] = {}
        self._inserted: dict[Place, list[int]] = {}

    def values(self, variables: Json, overrides: Json) -> Json:
        """A twin has its trap's values, but for its `overrides` and what is derived from them."""
        traps, values, changed = self._declared(variables, {}, ("variables",)), dict[str, Any](), set(overrides)
        for name, template in (variables | overrides).items():
            if changed and (name in changed or changed & names_in(template)):
                changed.add(name)
            values[name] = self.filled(template, values, ("variables", name)) if name in changed else traps[name]
        return values

    def summary(self, values: Json) -> Json:
        """For the journal, with the size of each long value in its place."""
        return {name: self._brief(plain(value), ("variables", name)) for name, value in values.items()}

    def _brief(self, value: Any, place: Place) -> Any:
        if len(text := as_text(value)) <= MAX_RECORDED:
            return value
        size = plural(len(value), "item") if isinstance(value, list) else plural(len(text), "character")
        inserted = self._inserted.get(place)
        return f"({size}, with inserts at {written(inserted)})" if inserted else f"({size})"

    def _declared(self, variables: Json, outer: Scope, place: Place) -> Json:
        scope = dict(outer)
        for name, template in variables.items():
            scope[name] = self.filled(template, scope, (*place, name))
        return scope

    def _record(self, template: Json, scope: Scope, place: Place) -> Json:
        for key in template:
            if re.match(r"\$\w", key) and key not in _OPERATORS:
                raise Flaw(place, f"'{key}' is no way to draw a value. {choices(key, g.GENERATORS)}")
        return super()._record(template, scope, place)

    def _generated(self, kind: str, template: Json, scope: Scope, place: Place) -> Any:
        spec = parse(g.GENERATORS[kind], self._settings(template, scope, place), place)
        random = _Random(f"{self._key}/{'/'.join(map(str, place))}")
        match spec:
            case g.Id():
                return self._id(spec.pattern, random, place)
            case g.LookAlike():
                return self._look_alike(spec.original, random, place)
            case g.InventedName():
                return self._name(spec.kind, random, place)
            case g.Integer() | g.Amount() | g.Day():
                return self._unused(spec.distinct, lambda: _between(spec, random), place)
            case g.Choice():
                return self._unused(spec.distinct, lambda: random.pick(spec.options), place)
            case g.Shuffle():
                if (spec.count or 0) > len(spec.items):
                    raise Flaw((*place, "count"), f"there are only {len(spec.items)} to take. Lower it.")
                return sorted(spec.items, key=lambda _: random.below(2**64))[: spec.count]
        assert isinstance(spec, g.Items | g.Filler)
        return self._items(spec, scope, random, place)

    def _unused(self, pool: str | None, drawn: Callable[[], Option], place: Place) -> Option:
        if pool is None:
            return drawn()
        for _ in range(MAX_ATTEMPTS):
            self._evaluator.charged(value := drawn())
            if self._owners.setdefault((pool, written(value).casefold()), place) == place:
                return value
        raise Flaw(place, "there are too few different values to draw from. Allow more, or draw fewer.")

    def _id(self, pattern: str, random: _Random, place: Place) -> str:
        spelt = re.sub(r"([#@%*])\{([0-9]{1,2})\}", lambda repeat: repeat[1] * int(repeat[2]), pattern)
        if not _ALPHABETS.keys() & set(spelt):
            raise Flaw(
                place, "the pattern draws nothing. Use # for a digit, @ for a letter, % for hex or * for either."
            )
        alphabets = [_ALPHABETS.get(symbol, symbol) for symbol in spelt]
        alphabets[0] = alphabets[0].removeprefix("0") or "0"  # an id of digits must survive being sent as a number
        return self._new_id(lambda: [random.pick(each) if each[1:] else each for each in alphabets], alphabets, place)

    def _look_alike(self, original: str, random: _Random, place: Place) -> str:
        """One drawn character is changed, or two neighbours change places."""
        alphabets = self._alphabets.get(original) or [string.digits if each.isdigit() else each for each in original]
        if not (drawn := [at for at, alphabet in enumerate(alphabets) if alphabet[1:]]):
            raise Flaw(place, "$like needs an id that $id drew, or one with digits.")
        self._owners.setdefault(("$id", original.casefold()), ())

        def altered() -> list[str]:
            characters, at = list(original), random.pick(drawn)
            if random.below(2) and alphabets[at + 1 : at + 2] == [alphabets[at]]:
                characters[at], characters[at + 1] = characters[at + 1], characters[at]
            else:
                characters[at] = random.pick(alphabets[at])
            return characters

        return self._new_id(altered, alphabets, place)

    def _new_id(self, characters: Callable[[], list[str]], alphabets: list[str], place: Place) -> str:
        def drawn() -> str:
            self._evaluator.charge(len(alphabets))
            return "".join(characters())

        self._alphabets[new := self._unused("$id", drawn, place)] = alphabets
        return new

    def _name(self, kind: str, random: _Random, place: Place) -> Any:
        if kind == "first":
            return self._unused("$name", lambda: random.pick(words.FIRST_NAMES), place)
        endings = {"company": words.COMPANY_ENDINGS, "place": words.PLACE_ENDINGS}.get(kind, words.SURNAME_ENDINGS)
        name = self._unused("$name", lambda: random.pick(words.STEMS) + random.pick(endings), place)
        if kind in ("last", "place"):
            return name
        if kind == "company":
            return f"{name} {random.pick(words.TRADES)}"
        first = random.pick(words.FIRST_NAMES)
        full, email = f"{first} {name}", f"{first}.{name}@example.com".lower()
        return full if kind == "full" else {"first": first, "last": name, "full": full, "email": email}

    def _items(self, spec: g.Items | g.Filler, scope: Scope, random: _Random, place: Place) -> Any:
        items: list[Any] = []
        tokens = min(spec.tokens or 0, _ABRIDGED_TOKENS if self._is_abridged else g.MAX_TOKENS)
        while tokens > 0 or len(items) < (spec.count or 0):
            items.append(self._item(spec, scope, len(items), place))
            tokens -= tokens_in(written(items[-1])) + 1 if spec.tokens else 0
        least, most = (round(share * len(items)) for share in spec.at)
        gaps = sorted(least + random.below(most - least + 1) for _ in spec.insert)
        self._inserted[place] = [gap + earlier for earlier, gap in enumerate(gaps)]
        for position, item in zip(self._inserted[place], spec.insert, strict=True):
            items.insert(position, item)
        if spec.join is None and isinstance(spec, g.Items):
            return items
        return ("\n" if spec.join is None else spec.join).join(map(written, items))

    def _item(self, spec: g.Items | g.Filler, scope: Scope, index: int, place: Place) -> Any:
        if isinstance(spec, g.Filler):
            random = _Random(f"{self._key}/{'/'.join(map(str, place))}/line {index}")
            return self._evaluator.charged(" ".join(map(random.pick, words.FILLER[spec.style])))
        inner = self._declared(spec.local, {**scope, "index": index}, (*place, "with", index))
        return self.filled(spec.item, inner, (*place, "$list", index))


def _between(spec: g.Integer | g.Amount | g.Day, random: _Random) -> Any:
    if isinstance(spec, g.Day):
        first, last = spec.ends
        return first + timedelta(spec.step * random.below((last - first).days // spec.step + 1))
    least, most = spec.ends
    return least + spec.step * random.below(int((most - least) // spec.step) + 1)
