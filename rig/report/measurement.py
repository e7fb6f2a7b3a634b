"""A measurement's result as text, a page or Markdown. Its kind only says what the sections are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rig.report import text
from rig.schema.record import Json


@dataclass(frozen=True)
class Section:
    """A table, or with no header, rows of a label and its words."""

    title: str
    header: text.Row
    rows: Sequence[text.Row]
    left: int = 1  # columns that hold words


@dataclass(frozen=True)
class Page:
    headline: str
    sections: Sequence[Section]  # one with no rows is left out
    notes: Sequence[str] = ()
    next: tuple[str, str] | None = None  # a command, and what it does, like "scores the two best"


def lines(document: Json, page: Page) -> Iterator[str]:
    yield f"{document['run']}{'' if document['state'] == 'complete' else ' (' + document['state'] + ')'}"
    yield page.headline
    for section in page.sections:
        if section.rows:
            yield from ["", section.title] if section.title else [""]
            yield from (
                text.table(section.header, section.rows, section.left) if section.header else text.listed(section.rows)
            )
    yield from ["", *(f"- {note}" for note in page.notes)] if page.notes else []
    yield from ["", f"Next, this {page.next[1]}:", f"  {page.next[0]}"] if page.next else []


def report(document: Json, page: Page, as_markdown: bool) -> Iterator[str]:
    from markupsafe import Markup

    from rig.report.privacy import Privacy
    from rig.report.rendering import PAGE, render
    from rig.report.run_section import describe_lock, describe_machine
    from rig.schema.hardware import Machine
    from rig.schema.pins import Lock

    locks = {name: Lock(**lock) for name, lock in document["pins"].items()}
    if as_markdown:
        privacy = Privacy(word for word in document["command"] or () if word.startswith("/"))
        locks = {
            name: lock.model_copy(update={"settings": privacy.settings(lock.settings)}) for name, lock in locks.items()
        }
    pins = [(name, describe_lock(lock, "agent")) for name, lock in locks.items()]
    pins += [("machine", describe_machine(Machine(**document["machine"])))] if document["machine"] else []
    pins += [("traffic", f"{document['source'] or 'the built-in tasks'}, seed {document['seed']}")]
    sections = [section for section in (*page.sections, Section("Pins", (), pins)) if section.rows]
    if as_markdown:  # it is made to be posted
        return render("measurement.md", page=page, sections=sections, public=privacy.text)
    style = Markup((PAGE / "report.css").read_text(encoding="utf-8"))
    return render("measurement.html", document=document, page=page, sections=sections, style=style)


def listing_lines(measured: Sequence[Json]) -> Iterator[str]:
    for each in measured:
        yield f"{each['kind']} of {', '.join(each['profiles'])}"
        yield from text.listed([(f"  {each['run']}", each["state"].replace("complete", ""))])
