"""The templates in page/, filled in so that nothing a model wrote can act as markup."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from rig.schema.units import plain

PAGE = Path(__file__).parent / "page"


def render(template: str, **values: object) -> Iterator[str]:
    environment = (
        jinja2.Environment(finalize=_as_markdown_text, trim_blocks=True, lstrip_blocks=True)
        if template.endswith(".md")
        else jinja2.Environment(autoescape=True)
    )
    environment.loader, environment.undefined = jinja2.FileSystemLoader(PAGE), jinja2.StrictUndefined
    environment.filters |= {"data": _as_script_data, "code": _as_code, "block": _as_code_block}
    return environment.get_template(template).generate(**values)


def _as_script_data(value: object) -> Markup:
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))


def _fence(code: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


def _as_code(value: str) -> Markup:
    code = plain(value).replace("\n", " ")
    fence, space = _fence(code, 1), " " * ("`" in code)
    return Markup(f"{fence}{space}{code}{space}{fence}")


def _as_code_block(lines: Sequence[str]) -> Markup:
    fence = _fence(code := "\n".join(lines), 3)
    return Markup(f"{fence}sh\n{code}\n{fence}")


def _as_markdown_text(value: object) -> str:
    if isinstance(value, Markup):
        return value
    line = " ".join(plain(str(value)).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~#!$]|^>|(?<!\w)_|_(?!\w)", r"\\\g<0>", line)
