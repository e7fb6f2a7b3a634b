"""`rig report --out FILE.md`: a short record, from which a stranger can repeat the runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from rig.analysis.compare import Conversations
from rig.analysis.study import StoredStudy
from rig.report.privacy import Privacy
from rig.report.record import record
from rig.report.run_section import describe_machine
from rig.schema.record import Json
from rig.schema.run import Run
from rig.system.files import write_chunks
from rig.workflows.record.findings import Compare, Gathering
from rig.workflows.record.recipe import recipe


def write_record(
    target: Path,
    groups: Sequence[Sequence[Run]],
    summaries: Sequence[Json],
    conversations: Conversations,
    compare: Compare,
    study: StoredStudy | None,
    table: Json | None,
) -> None:
    """`groups` are the runs as they were named: one each, or a series. `study` is there if one folder was named."""
    runs = [*(study.earlier.values() if study else ()), *(run for group in groups for run in group)]
    privacy = Privacy(each for run in runs for each in _places(run))
    gathering = Gathering(summaries, conversations, privacy)
    findings = gathering.of_study(study, table) if study and table else gathering.of_runs(groups, compare, study)
    machines = dict.fromkeys(privacy.text(describe_machine(start.machine)) for run in runs for start in run.starts)
    lines = record(findings, recipe(runs, study, privacy, findings.margin), list(machines), privacy)
    write_chunks(target, lines)


def _places(run: Run) -> Iterator[str | None]:
    """The folders and hosts that may show in its notes."""
    yield run.manifest.folder
    for profile in run.manifest.profiles.values():
        yield from (each for each in (profile.source, profile.weights, profile.binary) if each and each[0] == "/")
        if profile.url and (host := urlsplit(profile.url).hostname) != "127.0.0.1":
            yield host
    yield from (start.node for start in run.starts)
