import re

import pytest

from scripts.reference import TARGET, reference
from tests.support.user import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def test_the_command_reference_is_current():
    assert TARGET.read_text(encoding="utf-8") == reference(), "run scripts/reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_their_options(page):
    text, known = page.read_text(encoding="utf-8"), TARGET.read_text(encoding="utf-8")
    assert [link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text) if not (page.parent / link).exists()] == []
    for command, rest in re.findall(
        r"(?:^|`|/)rig ([a-z]+)([^`\n#]*)", re.sub(r"(?m)^rig [a-z]+[^-\n]*$", "", text), re.MULTILINE
    ):
        section = "".join(part for part in known.split("## rig ") if part.startswith(command))
        assert [flag for flag in re.findall(r"(?<= )--[a-z0-9-]+", rest) if section and flag not in section] == [], (
            command
        )
