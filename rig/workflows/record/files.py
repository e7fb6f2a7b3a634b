"""The files that a record cannot carry, each under the name that a stranger is to give it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path, PurePath

from rig.report.privacy import Privacy, paths_in
from rig.schema.errors import RigError
from rig.schema.pins import Benchmark, Lock
from rig.schema.profile import Profile, RunOptions
from rig.schema.run import Run
from rig.servers.weights import find_gguf
from rig.suites.opening import trace_suite
from rig.system.files import remembered_sha256, sha256
from rig.system.places import BUILT_IN

MOST_WHOLE_HASHES = 8  # a checkpoint can have dozens of files


class Files:
    def __init__(self, privacy: Privacy) -> None:
        self._privacy = privacy
        self._described: dict[str, str] = {}  # by name
        self._identities: dict[str, str] = {}
        self._in_script: set[str] = set()
        self._needed: set[str] = set()

    def add(self, path: str, identity: str, description: str, is_needed: bool = True) -> str:
        """Returns its name. A second file of one name goes in a folder, since a name can be part of a series."""
        name = self._privacy.word(path if path.startswith(("tasks/", "pins/")) else PurePath(path).name)
        if self._identities.setdefault(name, identity) != identity:
            name = f"{identity[:8]}/{name}"
        self._described.setdefault(name, description)
        self._needed |= {name} if is_needed else set()
        return name

    @property
    def has_ggufs(self) -> bool:
        return any(name.endswith(".gguf") for name in self._needed)

    @property
    def are_needed(self) -> bool:
        """Whether the commands fail without a file that GGUF_DIR does not give."""
        return any(name not in self._in_script or "/" in name or not name.endswith(".gguf") for name in self._needed)

    def described_in_script(self, name: str) -> str:
        self._in_script.add(name)
        return self._described[name]

    def listed(self) -> list[tuple[str, str]]:
        return [(name, said) for name, said in self._described.items() if name not in self._in_script]

    def weights(self, run: Run, profile: Profile, lock: Lock) -> str | None:
        if not lock.weights:
            return None
        path = _loaded(server_command(run, profile)) or profile.weights or f"{profile.name}.gguf"
        sizes = (start.weights_bytes for start in run.starts if lock.weights == run.manifest.pins.agent.weights)
        size = next(filter(None, sizes), None) or _size_today(profile, path, lock.weights)
        description = _describe(size, lock.weights)
        if not profile.weights:
            description += f", which rig {'converts' if profile.convert else 'downloads'}"
            description += f" from commit {commit}" if (commit := hub_commit(run, profile)) else ""
        return self.add(path, lock.weights[0], description, is_needed=bool(profile.weights))

    def named_by_arguments(self, run: Run, profile: Profile, lock: Lock) -> None:
        """Adapters, draft models and a wrapper script. A lock has their hashes without their names."""
        words = [*profile.env.values(), *profile.args, profile.speculation or ""]
        paths = list(dict.fromkeys(path for word in words for path in paths_in(word)))
        program = [word for word in server_command(run, profile) if word.startswith("/")][:1]
        hashes, unmatched = list(lock.effective.files or ()), []
        for path in [*paths, *program]:
            if hashes and Path(path).is_file() and (hashed := remembered_sha256(Path(path))) in hashes:
                hashes.remove(hashed)
                role = "the script that starts the server, " * (path in program)
                self.add(path, hashed, role + _describe(Path(path).stat().st_size, [hashed]), is_needed=not role)
            elif path in paths and PurePath(path).suffix and not Path(path).is_dir():
                unmatched.append(path)
        for path in unmatched or program[: len(hashes)]:
            said = f"SHA-256 {' or '.join(hashes)}" if hashes else "its hash was not recorded"
            self.add(path, "".join(hashes) or "unknown", said, is_needed=bool(unmatched))

    def benchmark(self, benchmark: Benchmark, options: RunOptions) -> Iterator[str]:
        """The options that name it. `options` have its paths as they are today."""
        source, hashes = benchmark.source, f"data hash {benchmark.data_hash[:16]}"
        if benchmark.suite == "tau2":
            if source.startswith("/"):
                said = f"a checkout of {benchmark.engine}, with code hash {benchmark.engine_hash[:16]}"
                source = "./" + self.add(source, benchmark.engine_hash, f"{said} and {hashes} on {benchmark.domain}")
            elif not (BUILT_IN / "pins" / f"{source}.toml").is_file():
                self.add(f"pins/{source}.toml", "", f"the author's own source of tau2, with {hashes}")
            yield from ("--tau2", source)
            yield from ("--retrieval", benchmark.retrieval) if benchmark.retrieval else ()
            return
        is_unchanged = _loads(options, benchmark)
        if source.startswith("/"):
            own = Path(options.suite or source)
            said = _describe(own.stat().st_size, [sha256(own)]) if is_unchanged and own.is_file() else hashes
            source = "./" + self.add(source, benchmark.data_hash, f"the author's own tasks, {said}")
        elif not _loads(options.model_copy(update={"suite": str(BUILT_IN / "tasks" / source)}), benchmark):
            said = f"the author's own tasks or another release's, with {hashes}"
            self.add(f"tasks/{source}", benchmark.data_hash, said)
        yield from ("--suite", source)
        if tools := options.tools:
            said = _describe(Path(tools).stat().st_size, [sha256(Path(tools))]) if is_unchanged else "since changed"
            yield from ("--tools", "./" + self.add(tools, benchmark.data_hash, f"the tasks' tools, {said}"))


def server_command(run: Run, profile: Profile) -> tuple[str, ...]:
    commands = (start.server_commands.get(profile.name) for start in reversed(run.starts))
    return next(filter(None, commands), ())


def hub_commit(run: Run, profile: Profile) -> str | None:
    """Of downloaded weights. Repositories are often uploaded again, under the same file names."""
    found = re.search(r"/([0-9a-f]{40})(/|$)", _loaded(server_command(run, profile)) or "")
    return found[1] if found and not profile.weights else None


def _loaded(command: Sequence[str]) -> str | None:
    named = (word for before, word in pairwise(command) if before in ("--model", "serve"))
    return next((word for word in named if word.startswith("/")), None)


def _size_today(profile: Profile, path: str, hashes: Sequence[str]) -> int | None:
    """Only an agent's size is stored, and the first release stored none."""
    with suppress(RigError, OSError):
        found = find_gguf(profile.model_copy(update={"weights": profile.weights or path}))
        return found.size if found.hashes() == tuple(hashes) else None
    return None


def _describe(size: int | None, hashes: Sequence[str]) -> str:
    shown = " ".join(each if len(hashes) <= MOST_WHOLE_HASHES else each[:12] for each in hashes)
    parts = f" in {len(hashes)} files" if len(hashes) > 1 else ""
    return f"{f'{size:,} bytes' if size else 'size not recorded'}{parts}, SHA-256 {shown}"


def _loads(options: RunOptions, benchmark: Benchmark) -> bool:
    """Whether these options give the tasks that were played."""
    with suppress(RigError, OSError):
        return trace_suite(options).benchmark.data_hash == benchmark.data_hash
    return False
