"""The arithmetic inside ${...}. Python parses it, and only the forms listed here are ever evaluated."""

import ast
import operator
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

from rig.schema.errors import choices
from rig.suites.trace.documents import MAX_DEPTH
from rig.suites.trace.functions import FUNCTIONS, field_of

MAX_LENGTH = 500
MAX_STEPS = 1_000_000
MAX_NUMBER = 10**15

Scope = Mapping[str, Any]
CONSTANTS = {"true": True, "false": False, "null": None}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda first, second: Decimal(first) / second,
    # Through fractions, since a Decimal would round a negative quotient up, where an integer rounds it down.
    ast.FloorDiv: lambda first, second: Fraction(first) // Fraction(second),
    ast.Mod: lambda first, second: first - second * (Fraction(first) // Fraction(second)),
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, whole: item in whole,
    ast.NotIn: lambda item, whole: item not in whole,
}


class TooMuch(Exception):
    pass


class Evaluator:
    """All the work of one draw is charged here, so that no file can take much time or memory."""

    def __init__(self) -> None:
        self._steps = 0

    def charge(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooMuch(f"a draw takes more than the limit of {MAX_STEPS:,} steps. Make its lists and texts smaller.")

    def charge_for(self, value: Any) -> None:
        """A step, and one more for each eight characters. What a list or record holds is charged apart."""
        if isinstance(value, dict):
            self.charge(1 + sum(map(len, value)) // 8)
        elif isinstance(value, Decimal):
            self.charge(1 + abs(value.adjusted()) // 8)
        else:
            self.charge(1 + len(str(value)) // 8 if isinstance(value, str | int) else 1)

    def charged(self, value: Any, depth: int = 0) -> Any:
        """Charges for the value's whole size: a list that holds another twice is cheap to make, but not to send."""
        if depth > MAX_DEPTH:
            raise TooMuch(f"a value is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        self.charge_for(value)
        if isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                self.charged(inner, depth + 1)
        return value

    def evaluate(self, text: str, scope: Scope) -> Any:
        """Raises ValueError with the reason."""
        try:
            return self.charged(self._value(_parsed(text), scope))
        except ZeroDivisionError:
            raise ValueError("it divides by zero") from None
        except LookupError:
            raise ValueError("the list has no item at that position, counting from 0") from None
        except (TypeError, AttributeError, ArithmeticError):
            raise ValueError("a value is of the wrong kind or size for what is done with it") from None
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError("it is not an expression. To write ${ itself, use ${'$'}{") from None

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        self.charge(1)

        def value(inner: ast.expr | None) -> Any:
            return inner and self._value(inner, scope)

        match node:
            case ast.Name(name):
                if name not in scope and name not in CONSTANTS:
                    raise ValueError(f"no variable '{name}' is declared before it. {choices(name, scope)}".rstrip("."))
                return scope[name] if name in scope else CONSTANTS[name]
            case ast.Constant(str() as text):
                return text.encode().decode()  # refuses half of a surrogate pair
            case ast.Constant(int() | float() as number):
                return _bounded(Decimal(repr(number)) if isinstance(number, float) else number)
            case ast.Attribute(whole, name):
                return field_of(self._listed(value(whole)), name)
            case ast.Subscript(whole, ast.Slice(start, end, None)):
                return self.charged(value(whole)[value(start) : value(end)])
            case ast.Subscript(whole, key):
                found, at = value(whole), value(key)
                return field_of(self._listed(found), at) if isinstance(at, str) else found[operator.index(at)]
            case ast.List(items):
                return [value(item) for item in items]
            case ast.BinOp(first, sign, second) if type(sign) in _ARITHMETIC:
                return _calculated(type(sign), self.charged(value(first)), self.charged(value(second)))
            case ast.UnaryOp(ast.USub(), inner):
                return -value(inner)
            case ast.UnaryOp(ast.Not(), inner):
                return not value(inner)
            case ast.BoolOp(sign, parts):
                for part in parts:
                    if bool(found := value(part)) == isinstance(sign, ast.Or):
                        break
                return found
            case ast.Compare(first, [test], [second]) if type(test) in _COMPARISONS:
                return _COMPARISONS[type(test)](self.charged(value(first)), self.charged(value(second)))
            case ast.IfExp(test, then, otherwise):
                return value(then if value(test) else otherwise)
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), source, tests)]):
                scopes = ({**scope, name: each} for each in value(source))
                return [self._value(item, each) for each in scopes if all(self._value(test, each) for test in tests)]
            case ast.Call(ast.Name(name), arguments, []):
                if name not in FUNCTIONS:
                    raise ValueError(f"there is no function '{name}'. {choices(name, FUNCTIONS)}".rstrip("."))
                return FUNCTIONS[name](*(self.charged(value(each)) for each in arguments))
        raise ValueError(f"{ast.unparse(node)} is not among the forms that an expression may have")

    def _listed(self, value: Any) -> Any:
        return self.charged(value) if isinstance(value, list) else value


@lru_cache(maxsize=4096)
def _parsed(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH} characters. Split it among variables")
    return ast.parse(text.strip(), mode="eval").body


def _calculated(sign: type, first: Any, second: Any) -> Any:
    if isinstance(first, date) and sign in (ast.Add, ast.Sub):
        result = _ARITHMETIC[sign](first, second if isinstance(second, date) else timedelta(operator.index(second)))
        return result.days if isinstance(result, timedelta) else result
    if sign is ast.Add and isinstance(first, str | list):
        return first + second
    if not isinstance(first, int | Decimal) or not isinstance(second, int | Decimal):
        raise TypeError
    return _bounded(_ARITHMETIC[sign](first, second))


def _bounded(number: int | Decimal) -> int | Decimal:
    if not -MAX_NUMBER <= number <= MAX_NUMBER or (isinstance(number, Decimal) and number.adjusted() < -30):
        raise OverflowError
    return number
