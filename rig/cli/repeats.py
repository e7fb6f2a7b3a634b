"""Refuses an option that is given twice, where the parser would quietly keep only the last."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from rig.schema.errors import BadInput


class Command(TyperCommand):
    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(context).parse_args(args=list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple and not getattr(option, "is_flag", False):
                hint = ", with commas between the ids" if option.name == "tasks" else ""
                raise BadInput(f"{option.opts[0]} is given {times} times, and takes one value. Give it once{hint}.")
        return super().parse_args(context, args)
