"""The record for a forum. Its commands are taken out of it, and run by a shell in an empty directory."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rig.analysis.costs import Prices
from rig.cli.reading import Runs
from rig.cli.reporting import write_record
from rig.profiles.loading import load_profile
from rig.profiles.varying import varied
from rig.report.measurement import Page, Section, report
from rig.report.merging import merged
from rig.report.privacy import Privacy
from rig.schema.chat import Reply
from rig.schema.events import Preflight, ServersStarted
from rig.schema.pins import Lock, ServerInfo
from rig.schema.profile import Price, Profile
from rig.schema.run import Comparison, Member
from rig.store.comparison import ComparisonFolder
from rig.store.folder import RunFolder
from rig.system.version import described
from rig.workflows.record.profiles import _as_toml, _for_printf
from tests.judging.test_rescore import verdict
from tests.store.test_series import RELEASED
from tests.support.model_server import ModelServer
from tests.support.projects import calls_yes, write_suite
from tests.support.recordings import SHARED
from tests.support.runs import BOX, call, write_run
from tests.support.user import OFFLINE, ROOT, chat

MARKDOWN = MarkdownIt("commonmark").enable("table")
HOSTILE = "<b>q3|*x* `a` $(touch hacked) 'it' \"s\" ```"
KEY = "hf_" + "a1B2" * 8


def record_of(rig, *runs):
    result = rig("report", *runs, "--out", "record.md")
    assert result.status == 0, result.err
    record = (rig.folder / "record.md").read_text()
    assert str(rig.folder.parent) not in record and str(ROOT) not in record
    return record


def script_of(record):
    [script] = [token.content for token in MARKDOWN.parse(record) if token.type == "fence"]
    return script


def plans(folder):
    """All that a repeat must share with the original."""
    runs = [RunFolder(path.parent).read() for path in folder.glob("runs/**/manifest.json")]
    return sorted((run.pins.series, sorted(run.tasks), run.trials, run.manifest.options.seed) for run in runs)


@pytest.fixture
def stranger(rig, tmp_path_factory):
    """Follows a record, given the files that it asks for. Returns the directory."""

    def follow(record, files=(), **variables):
        folder, programs = tmp_path_factory.mktemp("stranger"), tmp_path_factory.mktemp("bin")
        (programs / "rig").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m rig "$@"\n')
        (programs / "rig").chmod(0o755)
        for name in files:
            assert f"`{name}`" in record
            shutil.copytree(rig.folder / name, folder / name)
        env = rig.env | variables | {"PATH": f"{programs}:{rig.env['PATH']}"}
        done = subprocess.run(["sh", "-ec", script_of(record)], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{record}\n{done.stderr}"
        assert plans(folder) == plans(rig.folder) != [] and not (folder / "hacked").exists()
        assert all(series in record.partition("should then list")[2] for series, *_ in plans(folder))
        return folder

    return follow


def test_a_study_that_was_varied_widened_and_re_scored_is_repeated(rig, stranger):
    rig.serve(chat(), "base", 'slots = 1\nagent.temperature = 0.5\nnote = "See /home/alice/notes/q.txt"')
    rig.write("profiles/mine.toml", 'extends = "base"\nuser.max_tokens = 99\nrun = {seed = 7, max_steps = 3}')
    profiles = "--profile", "mine", "--vary", "quant=Q8_0,Q4_0", "--baseline", "mine-Q8_0"
    tau2 = "--domain", "airline", *OFFLINE, "--split", "test", "--user", "base", "--judge", "base"
    study = *profiles, *tau2, "--suite", "selection", "--limit", 1, "--margin", 15, "--no-preflight"
    assert rig("run", *study, "--out", "runs/s").status == 0
    assert rig("resume", "s", "--limit", 2).status == 0
    assert rig("rescore", "s", "--judge", "none").status == 0

    record = record_of(rig, "s")
    rules = ComparisonFolder(stranger(record) / "runs/repeat").read()
    assert (rules.baseline, rules.margin) == ("mine-Q8_0", 0.15) and "alice" not in record
    assert all(words in record for words in (described(), "Seed 7", "could not verify", "re-scored", "doing nothing"))


@pytest.mark.recordings
def test_a_later_judge_and_grader_are_carried(rig, stranger):
    rig.serve(chat()), rig.serve(lambda _: verdict(True), "late", "judge.temperature = 0.2")
    played = "--profile", "model", "--domain", "retail", *OFFLINE, "--tasks", "2", "--no-preflight"
    assert rig("run", *played, "--out", "runs/a").status == 0
    judged = rig("rescore", "a", "--tau2", "tau2-1.0.1", "--judge", "late", "--json").json
    assert judged["pins"]["judge"]["profile"] == "late"
    stranger(record := record_of(rig, "a"))
    assert "re-scored under tau2-1.0.1" in record


def test_an_earlier_baseline_an_own_suite_and_a_private_address(rig, stranger):
    write_suite(rig, folder="my tasks")
    server = rig.serve(calls_yes, "base", 'api_key_env = "MY_KEY"')
    rig.env["MY_KEY"] = KEY
    url = server.url.replace("/v1", "/team-blue/v1")
    rig.write(f"profiles/{HOSTILE}.toml", f'extends = "base"\nurl = "{url}"\nmodel = {json.dumps(HOSTILE)}')
    chosen = "--suite", "my tasks", "--tasks", "one,three", "--trials", 2, "--seed", 5, "--no-preflight"
    assert rig("run", "--profile", "base", *chosen, "--out", "runs/base").status == 0
    again = rig("run", "--baseline", "runs/base", "--profile", HOSTILE, "--limit", 1, "--no-preflight", "--json")

    record = record_of(rig, again.json["run"])
    assert KEY not in record and "team-blue" not in record and "Set URL to" in record
    assert ComparisonFolder(stranger(record, ["my tasks"], URL=url) / "runs/repeat-2").read().baseline_runs
    page = MARKDOWN.render(record)
    assert "<b>" not in page and "<em>" not in page and "<td>&lt;b&gt;q3|*x* `a` $(touch hacked)" in page


def test_a_released_run_beside_one_of_another_benchmark(rig, stranger):
    shutil.copytree(RELEASED, rig.folder, dirs_exist_ok=True)
    rig.servers.append(server := ModelServer(lambda _: "Hello"))
    old = json.loads((RELEASED / "runs/a/manifest.json").read_text())["profiles"]["agent"]["url"]
    for path in (rig.folder / "runs/a/manifest.json", rig.folder / "profiles/model.toml"):
        path.write_text(path.read_text().replace(old, server.url))
    write_suite(rig)
    padded = "--suite", "mine", "--limit", 2, "--trials", 1, "--pad-tools", 20, "--no-preflight"
    assert rig("run", "--profile", "model", *padded, "--out", "runs/b").status == 0

    record = record_of(rig, "a", "b")
    stranger(record, ["tasks/selection", "mine"])
    assert "| profile | selection | mine |" in record and "not graded alike" not in record
    assert "3d97850e" in record and "commit not recorded" in record


def test_gguf_files_on_a_real_server(rig, stranger, tiny, tiny_model, tmp_path_factory):
    models = tmp_path_factory.mktemp("my models")
    files = [shutil.copy(tiny_model, models / name) for name in ("it's tiny.gguf", "other.gguf")]
    with files[1].open("ab") as file:
        file.write(bytes(32))
    rig.write("profiles/own.jinja", "{# a \\n, 100% é #}" + (ROOT / "profiles/smoke.jinja").read_text())
    tiny('template = "own.jinja"\nenv = {OMP_NUM_THREADS = "1"}')
    named = "--profile", files[0], "--profile", files[1], "--like", "model"
    run = rig("run", *named, "--suite", "selection", "--tasks", "read_by_id", "--no-preflight", "--out", "runs/c")
    assert run.status == 0, run.err

    record = record_of(rig, "c")
    stranger(record, GGUF_DIR=str(models))
    for file in files:
        assert f"{file.stat().st_size:,} bytes, SHA-256 {hashlib.sha256(file.read_bytes()).hexdigest()}" in record
    assert re.search(r"llama.cpp b\d+ \(\w+\), CPU: `.*llama-server --model WEIGHTS .* --threads 1`", record)


def stored(path, trials, profile, domain="airline", effective=None, **details):
    """A run of a launched profile, whose server's command is as rig records it."""
    folder = write_run(path, trials, name=profile.name, **details)
    before, digest = folder.manifest(), hashlib.sha256(profile.name.encode()).hexdigest()
    info = effective or ServerInfo(engine="llama.cpp", version="3c585b3", build="b9222", backend="CUDA")
    lock = Lock(profile=profile.name, weights=(digest,), settings=profile.settings(), effective=info)
    benchmark = before.pins.benchmark.model_copy(update={"domain": domain, "source": "tau2-1.0.1"})
    changes = {
        "profiles": {"agent": profile, "user": profile},
        "pins": before.pins.model_copy(update={"agent": lock, "user": lock, "benchmark": benchmark}),
        "options": before.options.model_copy(update={"domain": domain}),
        "folder": "/home/alice/project/runs/a",
    }
    (path / "manifest.json").write_text(before.model_copy(update=changes).model_dump_json())
    variables = [f"{name}={value}" for name, value in profile.env.items()]
    command = (
        *variables,
        "/home/alice/bin/llama-server",
        "--model",
        profile.weights or f"/c/{'c' * 40}/x.gguf",
        *profile.args,
    )
    warning = f"'{profile.name}' could not reach http://nas.corp:9000/x from /home/alice/bin, as alice."
    with folder.writing() as journal:
        started = {"server_commands": {profile.name: command}, "preflight": Preflight(warnings=(warning,))}
        journal.append(ServersStarted(at=999, command=(), machine=BOX, load_seconds=1, weights_bytes=2**33, **started))
    return folder


def written(tmp_path, *references, prices=None, margin=None):
    write_record(Runs([str(each) for each in references], prices), tmp_path / "record.md", margin)
    return (tmp_path / "record.md").read_text()


@pytest.mark.parametrize("baseline", ["q0", None])
def test_five_quants_on_three_benchmarks_fit_in_80_lines(tmp_path, baseline):
    def lines(count):
        names, home = [f"q{number}" for number in range(count)], ComparisonFolder(tmp_path / str(count))
        for number, name in enumerate(names):
            weights = f"/home/alice/models/{name}.gguf"
            profile = Profile(name=name, weights=weights, context=8192, mmap=False, quant=name, args=("-t", "8"))
            cut = [call(Reply(content="Hi", finish_reason="length"))] * (number + 1)
            trials = [("P" * (30 - 6 * number) + "TE" * (number % 2)).ljust(32, "F")]
            options = [
                stored(home.path / domain / name, trials, profile, domain, idle={0, 1}, calls=lambda *_, cut=cut: cut)
                .manifest()
                .options
                for domain in ("airline", "retail", "telecom")
            ]
        home.write(Comparison(profiles=names, until_decided=False, margin=0.1, options=options, baseline=baseline))
        return written(tmp_path, home.path)

    record = lines(5)
    assert len(record.splitlines()) <= 80 and len(lines(7).splitlines()) - len(record.splitlines()) <= 4
    assert record.count("| --- |\n") == 1 and ("| q4 | worse" if baseline else "airline: better than") in record
    assert record.count("its own customer") == record.count("ended at the token cap") == 1
    assert "| doing nothing | - | 6% | 6% | 6% |" in record and "open: 75% to 81%" in record
    assert re.search(r"How 2 open episodes would end.*\(For q1, q3\.\)", record)
    unknown, _, caveats = record.partition("### Caveats")
    assert "its own customer" in unknown and "- The profile could not reach" in caveats
    assert "Doing nothing: an agent" in record and "conversations: airline, retail, telecom." in record


def test_money_comes_with_its_prices_for_any_runs_and_a_note_with_its_benchmark(tmp_path):
    a, b = Profile(name="a", price=Price(input=3, output=15)), Profile(name="b")
    runs = [
        stored(tmp_path / domain / each.name, [letters], each, domain).path
        for domain, letters in (("airline", "PF"), ("retail", "PP"))
        for each in (a, b)
    ]
    assert "| 0.00900 |" in written(tmp_path, runs[0])
    record = written(tmp_path, *runs, prices=Prices(million_tokens=(1, 2)), margin=0.05)
    assert "| 0.00600 |" in record and "| 0.00160 |" in record and "give --margin 5 to" in record
    assert "a million tokens at 3 input, 15 output for a; a million tokens at 1 input, 2 output for b." in record

    longer = stored(tmp_path / "longer", ["PPF"], b, "retail").path
    assert re.search(r"A verdict leaves out .* \(On retail\.\)", written(tmp_path, *runs[:3], longer))


@pytest.mark.recordings
def test_imports_with_other_versions_of_the_tasks_get_their_own_columns(rig):
    for name in ("qwen25_7b-ollama", "whissle-whissle"):
        assert rig("import", SHARED / f"recordings/airline-{name}.json.gz", "--out", f"runs/{name}").status == 0
    record = written(rig.folder, *sorted(rig.folder.glob("runs/*")), prices=Prices(million_tokens=(1, 1)))
    assert "| profile | airline | airline, graded otherwise |" in record and "Money is not given" in record
    assert "Its agent was 'whissle'" in record


def test_two_templates_of_one_name_are_both_written_and_a_checkpoint_is_asked_for(tmp_path):
    runs = []
    for name in "ab":
        (template := tmp_path / name / "chat.jinja").parent.mkdir()
        template.write_text(name)
        profile = Profile(name=name, weights=f"/m/{name}-awq", template=str(template))
        runs.append(stored(tmp_path / name / "run", ["P"], profile).path)
    record, folder = written(tmp_path, *runs), tmp_path / "empty"
    folder.mkdir()
    subprocess.run(["sh", "-ec", f"rig() {{ :; }}\n{script_of(record)}"], cwd=folder, check=True)
    assert [Path(load_profile(str(folder / f"{name}.toml")).template).read_text() for name in "ab"] == ["a", "b"]
    assert "with the files that are named here" in record


def test_nothing_private_is_posted(tmp_path):
    args = ("--lora", "/home/alice/my files/a.gguf", "--rpc", "gpubox2:50052,10.0.0.7:50052", "-hft", KEY)
    env = {"https_proxy": "http://proxy.example.org:3128", "CACHE": "/home/alice", "VLLM_HOST_IP": "192.168.1.4"}
    note = f"Ask alice@example.org. The token is {KEY}. The score is low on purpose."
    profile = Profile(
        name="q", weights="/home/alice/m/q.gguf", template="/srv/t/own.jinja", args=args, env=env, note=note
    )
    info = ServerInfo(engine="llama.cpp", files=("f" * 64,), template="e" * 64)
    record = written(tmp_path, stored(tmp_path / "a", ["PF-"], profile, effective=info).path)
    private = "alice", "/home", "/srv", "my files", "gpubox2", "10.0.0.7", "192.168", "example.org", "nas.corp", KEY
    assert [each for each in (*private, str(tmp_path)) if each in record] == []
    assert f"`a.gguf`: SHA-256 {'f' * 64}" in record and "`own.jinja`: the author's chat template, SHA-256 e" in record
    assert "so yours will differ" in record and "Some will differ" in record and "low on purpose" in record


def test_a_built_in_profile_is_named_and_an_import_has_no_command(tmp_path):
    built_in = load_profile("qwen122b-q4")
    own = load_profile("qwen122b-q3").model_copy(update={"weights": "/data/m/q3.gguf"})
    runs = [
        stored(tmp_path / each.name, ["PF"], each).path for each in (built_in, own, varied(built_in, {"quant": "Q8_0"}))
    ]
    imported = write_run(tmp_path / "theirs", ["PP"], name="theirs")
    manifest = imported.manifest()
    pins = manifest.pins.model_copy(update={"origin": "1"})
    (imported.path / "manifest.json").write_text(manifest.model_copy(update={"pins": pins}).model_dump_json())

    record = written(tmp_path, *runs, imported.path)
    assert "--profile qwen122b-q4 --profile qwen122b-q3.toml --profile qwen122b-q4-Q8_0.toml" in script_of(record)
    assert f"""'extends = "qwen122b-q4"' 'quant = "Q8_0"' 'revision = "{"c" * 40}"'""" in record
    assert (
        """profile qwen122b-q3 'extends = "qwen122b-q3"' 'weights = "q3.gguf"' '# q3.gguf: 8,589,934,592 bytes"""
        in record
    )
    assert "theirs" not in script_of(record) and "No command repeats theirs" in record


def test_a_pooled_series_and_a_profile_that_never_started(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b, late = (Profile(name=name, weights=f"/m/{name}.gguf", context=8192) for name in ("a", "b", "late"))
    series = [stored(Path(f"runs/{seed}"), ["PF"], a, seed=seed).read().pins.series for seed in (1, 2)]
    options = stored(Path("runs/c/b"), ["FF"], b, seed=1).manifest().options
    record = written(tmp_path, series[0], "runs/c/b")
    assert "| 50%, 2 of 4" in record and re.findall(r"--seed (\d)", script_of(record)) == ["1", "2"]

    rules = {"until_decided": True, "margin": 0.1, "agents": [b, late], "options": [options]}
    ComparisonFolder(Path("runs/c")).write(Comparison(profiles=("b", "late"), **rules))
    record = written(tmp_path, "c")
    assert "'late' has no results" in record and "--profile late.toml --domain airline --until-decided" in record


def test_a_measurement_is_fit_to_post_too():
    profile = Profile(name="q", args=("--model-draft", "/home/alice/my files/d.gguf"), env={"HF_TOKEN": KEY})
    lock = Lock(profile="q", weights=None, settings=profile.settings(), effective=ServerInfo()).model_dump(mode="json")
    document = {"pins": {"q": lock}, "machine": None, "source": "/home/alice/runs/a", "seed": 1, "command": None}
    failed = Section("Failed", (), [("q", "Its whole log is /home/alice/runs/m/server.log.")])
    command = "rig run --profile '/home/alice/my files/q.gguf'", "runs it"
    text = "".join(report(document, Page("Drift", [failed], ["Wrote /home/alice/p/q.toml."], command), True))
    assert [each for each in ("alice", "/home", "my files", KEY) if each in text] == []
    assert all(each in text for each in ("d.gguf", "server.log", "q.toml", "rig run --profile 'q.gguf'"))


@pytest.mark.parametrize(
    "public",
    [
        "-ot",
        r"blk\.(\d+)\.ffn_.*=CPU",
        '{"a":"</think>"}',
        "/no_think",
        "unsloth/Qwen3.5-4B-GGUF",
        "qwen3:30b",
        "8",
        "qwen3.context_length=int:32768",
        "qwen3-8b@q4_k_m",
        "tuned.local.gguf",
    ],
)
def test_what_is_not_private_stays(public):
    assert Privacy().args(["--flag", public]) == ["--flag", public]


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("No /mnt/nas/Jane Doe/models/q.gguf: gone.", "No q.gguf: gone."),
        ("It is in /data/u/jdoe.", "It is in HIDDEN."),
        ("No host api.corp-x.com:443 or a.corp-x.com.", "No host HIDDEN:443 or HIDDEN."),
        ("Long ones will overflow /home/will/a.log.", "Long ones will overflow a.log."),
    ],
)
def test_the_folders_of_another_box_are_cut_whatever_their_shape(text, public):
    known = "/mnt/nas/Jane Doe/models/q.gguf", "/data/u/jdoe/project/runs/a", "/home/will/q.gguf"
    assert Privacy(known).text(text) == public


def test_notes_that_differ_in_their_figures_share_a_line():
    notes = {
        Member("a", "x"): ["1 episode ran out of time. To go further: rig resume runs/a", "Under v1.0.1."],
        Member("b", "x"): ["12 episodes ran out of time. To go further: rig resume runs/b", "Under v1.0.2."],
        Member("a", "y"): [],
    }
    assert merged(notes, ["Shared.", "Shared."]) == [
        "Shared.",
        "1\N{EN DASH}12 episodes ran out of time. (On x.)",
        "Under v1.0.1. (For a on x.)",
        "Under v1.0.2. (For b.)",
    ]
    slow = {Member(profile, name): ["Slow."] for profile in "ab" for name in "xy"} | {Member("b", "y"): []}
    assert merged(slow, []) == ["Slow. (For all on x; a on y.)"]


@given(st.dictionaries(st.text(), st.lists(st.text())))
def test_any_text_is_written_as_toml_on_one_line(table):
    assert tomllib.loads(f"key = {_as_toml(table)}") == {"key": table} and len(_as_toml(table).splitlines()) == 1


def test_a_template_is_written_byte_for_byte():
    text = "{{ '\\n' }} 100%s \\c \\0101 é\r\n\t\x1b7\u2028\n"
    assert subprocess.check_output(["sh", "-c", f"printf '%b' {shlex.quote(_for_printf(text))}"]) == text.encode()


def test_speeds_at_another_concurrency_are_said_not_to_compare(tmp_path):
    runs = [write_run(tmp_path / name, ["PF"], name=name, domain=name).path for name in ("airline", "retail")]
    assert "do not compare" not in written(tmp_path, *runs)
    manifest = json.loads((runs[1] / "manifest.json").read_text())
    manifest["pins"]["concurrency"] = 4
    (runs[1] / "manifest.json").write_text(json.dumps(manifest))
    assert "different hardware or concurrency, and do not compare" in written(tmp_path, *runs)
