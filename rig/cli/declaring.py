"""Options that several commands take, declared once as the fields of a dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Annotated, Any, get_args

from typer import Option

Command = Callable[..., None]


def takes_options(arguments: type[Any], *hidden: str) -> Callable[[Command], Command]:
    """Declares each field of `arguments` as an option, and hands them to the command as its first parameter."""

    def declare(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> None:
            command(arguments(**{each.name: given.pop(each.name) for each in fields(arguments)}), **given)

        shared = [
            each.replace(annotation=Annotated[get_args(each.annotation)[0], Option(hidden=True)])
            if each.name in hidden
            else each
            for each in inspect.signature(arguments).parameters.values()
        ]
        parameters = [*shared, *list(inspect.signature(command).parameters.values())[1:]]
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return declare
