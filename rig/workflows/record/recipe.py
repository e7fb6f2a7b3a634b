"""All that a stranger needs in order to repeat some runs."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from rig.analysis.sequential import MARGIN
from rig.analysis.study import StoredStudy
from rig.report.privacy import Privacy
from rig.report.record import Recipe
from rig.schema.pins import ServerInfo
from rig.schema.run import Run
from rig.servers.flags import parse_flags
from rig.system.version import described
from rig.workflows.record.commands import Commands
from rig.workflows.record.files import Files, server_command
from rig.workflows.record.profiles import Profiles

_LINK_GGUFS = '[ -z "$GGUF_DIR" ] || ln -s "$GGUF_DIR"/*.gguf .'


def recipe(runs: Sequence[Run], study: StoredStudy | None, privacy: Privacy, margin: float | None) -> Recipe:
    """`margin` is that of the record's verdicts."""
    played = [run for run in runs if not run.manifest.is_imported]
    files = Files(privacy)
    profiles = Profiles(files, privacy)
    for run in played:
        profiles.learn(run)
    commands = Commands(profiles, files)
    lines = list(commands.of_study(study) if study else commands.of_runs(played))
    written = list(profiles.script())
    remarks = list(profiles.remarks())
    if margin and margin != (study.rules.margin if study else MARGIN):
        remarks.append(f"For verdicts like these, give --margin {margin * 100:g} to rig report or rig compare.")
    if imported := [privacy.word(run.profile.name) for run in runs if run.manifest.is_imported]:
        names = ", ".join(dict.fromkeys(imported))
        remarks.append(f"No command repeats {names}: those results were imported, and rig did not play them.")
    return Recipe(
        version=_version(runs),
        seeds=sorted({run.manifest.options.seed for run in played}),
        script=[*[_LINK_GGUFS] * files.has_ggufs, *written, *lines],
        engines=list(_engines(played, privacy)),
        files=files.listed(),
        remarks=remarks,
        needs_files=files.are_needed,
        uses_ggufs=files.has_ggufs,
    )


def _version(runs: Sequence[Run]) -> str:
    versions = dict.fromkeys(run.manifest.rig.partition("+")[::2] for run in runs)
    began = " and ".join(f"rig {version} (commit {commit or 'not recorded'})" for version, commit in versions)
    return f"Made with {began}." if began == described() else f"Begun with {began}, and reported with {described()}."


def _engines(runs: Sequence[Run], privacy: Privacy) -> Iterator[tuple[str, str, list[tuple[str, str]]]]:
    """Each build with one command line in full, and how the others differ from that."""
    builds: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for run in runs:
        for role, profile in run.manifest.profiles.items():
            if lock := run.manifest.pins.locks().get(role):
                build = privacy.text(_build(lock.effective, profile.is_attached))
                command = _public_command(server_command(run, profile), privacy)
                builds.setdefault(build, {}).setdefault(command, []).append(privacy.word(profile.name))
    for build, commands in builds.items():
        first, *others = commands
        names = ", ".join(dict.fromkeys(name for own in commands.values() for name in own))
        variations = [(", ".join(dict.fromkeys(commands[each])), _difference(first, each)) for each in others]
        yield (f"{build}, for {names}" if len(builds) > 1 else build), shlex.join(first), variations


def _build(info: ServerInfo, is_attached: bool) -> str:
    version = info.build or info.version
    if version and info.version and info.version not in version:
        version += f" ({info.version})"
    build = ", ".join(filter(None, [" ".join(filter(None, [info.engine, version])), info.backend, info.driver]))
    if not is_attached:
        return build or "An engine of unknown build"
    facts = info.model_dump(include={"context", "slots", "kv_type", "default_sampling"}, exclude_none=True)
    facts |= facts.pop("default_sampling", {}) | ({"template": info.template[:12]} if info.template else {})
    said = ", ".join(
        filter(
            None,
            [
                build,
                *(f"{key} {round(value, 4) if isinstance(value, float) else value}" for key, value in facts.items()),
            ],
        )
    )
    return f"An attached server, whose command line rig does not know ({said or 'it revealed nothing'})"


def _public_command(command: Sequence[str], privacy: Privacy) -> tuple[str, ...]:
    """The weights and the port are named by placeholders, so that quants share a line."""
    start = next((at for at, word in enumerate(command) if not re.match(r"[A-Za-z_]\w*=", word)), len(command))
    variables = privacy.env(dict(word.partition("=")[::2] for word in command[:start]))
    words = [PurePath(word).name for word in command[start : start + 1]] + list(command[start + 1 :])
    placeholders = {"--model": "WEIGHTS", "serve": "WEIGHTS", "--port": "PORT", "--served-model-name": "NAME"}
    words = [
        word if word.startswith("-") else placeholders.get(before, word)
        for before, word in zip(["", *words], words, strict=False)
    ]
    return (*(f"{name}={value}" for name, value in variables.items()), *privacy.args(words))


def _difference(first: Sequence[str], other: Sequence[str]) -> str:
    old, new = parse_flags(first), parse_flags(other)
    added = [word for flag in new if flag not in old for word in flag.words]
    dropped = [flag.name for flag in old[1:] if flag.name not in {each.name for each in new}]
    return " ".join(
        filter(None, [shlex.join(added), f"(without {' '.join(dropped)})" if dropped else ""])
    ) or shlex.join(other)
