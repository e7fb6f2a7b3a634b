"""A profile from a server's command line, or from a server that is running."""

import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from rig.hardware.discovery import find_gpus
from rig.schema.errors import BadInput, RigError, choices
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.schema.secrets import holds_secret, secrets_in
from rig.servers.api import Api, api_key
from rig.servers.defaults import default_context, trained_context
from rig.servers.engines import ENGINES, engine_for
from rig.servers.engines.launched import LaunchedEngine
from rig.servers.errors import UNAVAILABLE
from rig.servers.flags import Flag
from rig.servers.help import ASK_SECONDS
from rig.system.files import as_toml, validate, write_text
from rig.system.places import user_path
from rig.system.tasks import in_background
from rig.workflows.command_line import CommandLine, read_command

# Where the weights are kept, and whom the server listens to, is rig's business.
_OWN_VARIABLES = re.compile(r"HF_\w+|LLAMA_CACHE|VLLM_(HOST_IP|PORT)|PATH|HOME")
_NO_SECRETS = "a profile is stored with each run, so it holds no secret"


@dataclass
class Draft:
    """A profile in the making, with all that its owner should be told."""

    name: str
    keys: Json = field(default_factory=dict)  # by dotted key
    dropped: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.+-]{0,99}", self.name) or self.name.endswith((".toml", ".gguf")):
            raise BadInput(
                "Give the profile a name of letters, digits, dots and dashes, like: rig init my-model -- ..."
            )
        if self.path.exists():
            raise BadInput(f"{self.path} exists already. Choose another name.")

    @property
    def path(self) -> Path:
        return Path("profiles") / f"{self.name}.toml"

    def drop(self, what: str, why: str) -> None:
        self.dropped.append({"what": what, "why": why})

    def profile(self) -> Profile:
        nested: Json = {}
        for key, value in self.keys.items():
            table, _, name = key.rpartition(".")
            (nested.setdefault(table, {}) if table else nested)[name] = value
        return validate(Profile, {**nested, "name": self.name}, "The command")

    def engine(self, **keys: object) -> LaunchedEngine:
        """With these keys for the time being."""
        engine = engine_for(replace(self, keys=self.keys | keys).profile())
        assert isinstance(engine, LaunchedEngine)
        return engine

    def write(self) -> Json:
        profile = self.profile()
        engine_for(profile)
        stated = profile.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"name"})
        write_text(self.path, as_toml(stated))
        return {
            "profile": self.name,
            "path": str(self.path),
            "keys": stated,
            "dropped": self.dropped,
            "notes": self.notes,
        }


async def from_url(name: str, url: str, model: str | None, api_key_env: str | None) -> Json:
    draft = Draft(
        name, {"engine": "endpoint", "url": url if "://" in url else f"http://{url}", "api_key_env": api_key_env}
    )
    profile = draft.profile()
    api = Api(str(profile.url), api_key(profile))
    async with aclosing(api.http):
        answer = await api.get(f"{api.url}/models")
        if answer is None:
            raise RigError(f"Nothing answers at {api.url}. Start that server, or correct --url.")
        if answer.status_code in UNAVAILABLE:
            raise RigError(f"{api.url} answers HTTP {answer.status_code}. Try again once its server is up.")
        cards = await api.models()
        if any(card.get("owned_by") == "llamacpp" for card in cards):  # it shows its models to anyone
            answer = await api.get("/props") or answer
        if answer.status_code in (401, 403):
            raise BadInput(f"{api.url} wants a valid key. Put it in a variable, and name that with --api-key-env.")
        served = [str(card["id"]) for card in cards if "id" in card]
        if model is None and len(served) != 1:
            listed = choices("", served) if served else "It lists none."
            raise BadInput(f"Say which model of {api.url} to use, with --model. {listed}")
        if model and len(served) > 1 and model not in served:
            raise BadInput(f"{api.url} does not serve '{model}'. {choices(model, served)}")
        draft.keys["model"] = model or served[0]
        revealed = await api.reveal(draft.keys["model"])
    draft.keys |= revealed.model_dump(include={"context", "slots"}, exclude_none=True)
    if revealed.context is None:
        draft.notes.append("The server does not reveal its context. Set `context` to what it really gives.")
    return draft.write()


async def from_command(name: str, typed: list[str]) -> Json:
    draft, command = Draft(name), read_command(typed)
    draft.keys["engine"] = command.engine
    for word in command.ignored:
        draft.drop(word, "rig runs only the server, and as you")
    _take_variables(draft, command)
    script = _take_program(draft, command)
    try:
        await _take_settings(draft, command)
        if script:
            draft.keys["binary"] = f"./{script.name}"
        return draft.write()
    except BaseException:
        if script:
            script.unlink()
        raise


def _take_variables(draft: Draft, command: CommandLine) -> None:
    for name, value in command.env.items():
        if holds_secret(name, value):
            draft.drop(name, _NO_SECRETS)
        elif _OWN_VARIABLES.fullmatch(name):
            draft.drop(name, "rig finds the weights and programs itself; export it for rig if you need it")
        elif name.endswith("_VISIBLE_DEVICES") and re.fullmatch(r"\d+(,\d+)*", value):
            draft.keys["devices"] = value.split(",")
        else:
            draft.keys[f"env.{name}"] = command.resolved(value)


async def _take_settings(draft: Draft, command: CommandLine) -> None:
    kind = ENGINES[command.engine]
    assert issubclass(kind, LaunchedEngine)
    engine = await _ask_program(draft, kind)
    flags = [*(_flags_of_variables(draft, engine) if engine else ()), *kind.parse(command.args)]
    args = kind.parse([word for flag in flags for word in _take_flag(draft, kind, flag, command)])
    await in_background(lambda: kind.complete(draft.keys, flags, draft.notes.append))
    _check_weights(draft, command.folder)
    _settle_gpus(draft)
    await in_background(lambda: _settle_context(draft, flags))
    if "agent.temperature" not in draft.keys:
        draft.notes.append("The command sets no temperature, so the agent plays at 0, as in tau2.")
    if kept := [word for flag in args if not engine or _is_offered(draft, engine, flag) for word in flag.words]:
        draft.keys["args"] = kept


async def _ask_program(draft: Draft, kind: type[LaunchedEngine]) -> LaunchedEngine | None:
    """The engine, once it has read this box's build's help. Commands are often older or newer than that build."""
    required: Json = {"context": 256}
    kind.complete(required, [], lambda _: None)
    engine = draft.engine(**required)
    try:
        await engine.find_program([gpu.info for gpu in find_gpus()], ASK_SECONDS)
    except RigError as error:
        draft.notes.append(f"The flags could not be checked. {error}")
        return None
    return engine


def _is_offered(draft: Draft, engine: LaunchedEngine, flag: Flag) -> bool:
    if not engine.offers(flag):
        advice = engine.help.removal(flag.name)
        draft.drop(flag.name, f"{engine.title} has no such flag" + (f"; {advice}" if advice else ""))
    return engine.offers(flag)


def _flags_of_variables(draft: Draft, engine: LaunchedEngine) -> Iterator[Flag]:
    """Takes out of `env` what stands in for a flag that rig must look at."""
    for name, value in engine.profile.env.items():
        if (flag := engine.help.flag_of(name, value)) and (engine.meaning(flag) or not engine.offers(flag)):
            del draft.keys[f"env.{name}"]
            yield flag


def _take_flag(draft: Draft, kind: type[LaunchedEngine], flag: Flag, command: CommandLine) -> Iterable[str]:
    """Returns what stays an argument."""
    if not flag.name.startswith("-"):
        raise BadInput(f"The command has '{flag.words[0]}' where a flag should be. Correct it.")
    meaning = kind.meaning(flag)
    if meaning and meaning.dropped:
        draft.drop(flag.name, meaning.dropped)
    elif secrets_in(flag.words, {}):
        draft.drop(flag.name, _NO_SECRETS)
    elif meaning:
        command.require_known(" ".join(flag.words))
        if len(flag.values) > 1:
            raise BadInput(f"{flag.name} takes one value, and has {len(flag.values)}. Quote a value that has spaces.")
        draft.keys |= meaning.keys
        return meaning.args
    else:
        return map(command.resolved, flag.words)
    return ()


def _check_weights(draft: Draft, folder: Path) -> None:
    keys = draft.keys
    if not (keys.get("weights") or keys.get("model")):
        raise BadInput("The command names no model. Name a file with -m, or a repository with -hf or after `serve`.")
    for key in keys.keys() & {"weights", "template"}:
        keys[key] = str(user_path(keys[key], folder))
    if "weights" in keys and not Path(keys["weights"]).exists():
        draft.notes.append(f"There are no weights at {keys['weights']} yet. Put them there, or correct `weights`.")


def _settle_context(draft: Draft, flags: list[Flag]) -> None:
    shape: Json = {}
    with suppress(RigError):
        shape = draft.engine(context=256).find_weights().shape
    is_stretched = any(re.search("rope|yarn|context_length", " ".join(flag.words)) for flag in flags)
    asked, trained = draft.keys.get("context"), trained_context(shape)
    if str(asked) in ("None", "0"):
        draft.keys["context"] = default_context(shape)
        draft.notes.append(
            f"The command leaves the context to the server. rig sets it to {draft.keys['context']:,} tokens."
        )
    elif trained and isinstance(asked, int) and asked > trained and not is_stretched:
        draft.keys["context"] = trained
        draft.notes.append(f"The server caps the context at the model's own {trained:,} tokens, so rig sets that.")


def _settle_gpus(draft: Draft) -> None:
    keys, gpus = draft.keys, find_gpus()
    if keys.get("tensor_parallel") == "all":
        keys["tensor_parallel"] = len(keys.get("devices") or gpus) or 1
    if not gpus and "gpu_layers" not in keys:
        keys["gpu_layers"] = 0
        draft.notes.append('rig found no GPU, so the profile runs on the CPU. For a GPU, set gpu_layers = "all".')
    elif not gpus and str(keys["gpu_layers"]) != "0":
        draft.notes.append("The command asks for a GPU, and rig found none. To run on the CPU, set gpu_layers = 0.")


def _take_program(draft: Draft, command: CommandLine) -> Path | None:
    """Returns the wrapper script, if the command needs one."""
    if command.program is None:
        draft.drop(str(command.container), "rig starts the server itself. To use the container, attach with --url")
    elif command.wrapper:
        script = draft.path.with_suffix(".sh")
        if script.exists():
            raise BadInput(f"{script} exists already. Choose another name.")
        if secrets_in(command.wrapper, {}):
            raise BadInput("The words before the server's name hold a key or token. Remove it.")
        words = map(command.resolved, [*command.wrapper, command.program])
        write_text(script, f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        script.chmod(0o755)
        draft.keys["binary"] = str(user_path(str(script)))
        draft.notes.append(f"{script} starts the server through {command.wrapper[0]}.")
        return script
    elif "/" in command.program and not shutil.which(user_path(command.program, command.folder)):
        draft.drop(command.program, "there is no such program here, so rig will find or install its own")
    elif "/" in command.program:
        draft.keys["binary"] = str(user_path(command.program, command.folder))
    return None
