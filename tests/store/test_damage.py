"""Damage in the middle of a journal costs the episodes that it touches, and nothing else."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.schema.events import Ended, ModelCallEvent, Planned, Started
from rig.schema.run import DAMAGED
from rig.store.folder import RunFolder
from tests.support.model_server import Says
from tests.support.projects import RUN, calls_yes, write_suite
from tests.support.runs import call, manifest, with_new_checksums, write_run
from tests.support.user import EASY, chat

DAMAGE = {
    "deleted": lambda line: b"",
    "cut": lambda line: line[:40] + b"\n",
    "cut and glued": lambda line: line[:-30],
    "zeroed": lambda line: b"\0" * len(line),
    "not text": lambda line: b"\xff\xfe" + line[2:],
}


def unnumbered(text):
    """As the first release wrote it."""
    return re.sub(rb',"seq":\[[\d,]+\]', b"", text)


def damage(journal, how, event, task=None, last=False, numbered=True):
    lines = journal.read_bytes().splitlines(keepends=True)
    events = map(json.loads, lines)
    places = [place for place, each in enumerate(events) if (each["event"], each.get("task")) == (event, task)]
    lines = lines if numbered else list(map(unnumbered, lines))
    place = places[-1 if last else 0]
    journal.write_bytes(b"".join([*lines[:place], DAMAGE[how](lines[place]), *lines[place + 1 :]]))


def outcomes(run):
    return [episode.outcome.value for episode in run.episodes.values()]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = write_run(tmp_path_factory.mktemp("runs") / "a", ["PFP", "FPP"])
    return folder, (folder.path / "journal.jsonl").read_bytes()


@pytest.fixture
def folder(whole, tmp_path):
    shutil.copytree(whole[0].path, tmp_path / "a")
    (tmp_path / "a/journal.jsonl").write_bytes(whole[1])
    return RunFolder(tmp_path / "a")


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("event", ["planned", "sitting", "started", "called", "ended"])
@pytest.mark.parametrize("how", DAMAGE)
def test_one_damaged_line_opens_only_its_own_episode(folder, how, event, numbered):
    expected, is_episodes = outcomes(folder.read()), event not in ("planned", "sitting")
    damage(folder.path / "journal.jsonl", how, event, "1" if is_episodes else None, numbered=numbered)
    is_noticed = numbered or how != "deleted" or event not in ("called", "sitting")  # re-scoring finds that call
    expected[1] = "grader_error" if is_episodes and is_noticed else expected[1]
    assert outcomes(folder.read()) == outcomes(folder.read(calls=False)) == expected
    assert folder.read().journal_gaps == is_noticed


def test_lines_that_lost_only_their_line_ends_lose_nothing(folder):
    before, journal = folder.read(), folder.path / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"\n", b"", 9).rstrip())
    assert folder.read() == before
    with folder.writing() as writing:
        writing.record(Planned(at=99, tasks=(), trials=3))
    assert (folder.read().trials, outcomes(folder.read())[:6]) == (3, outcomes(before))


def test_a_whole_line_stands_when_zeros_begin_at_its_line_end(folder):
    expected, journal = outcomes(folder.read()), folder.path / "journal.jsonl"
    journal.write_bytes(
        re.sub(rb'("event":"ended".*)\n\{', lambda end: end[1] + b"\0\0", journal.read_bytes(), count=1)
    )
    assert outcomes(folder.read()) == [expected[0], "grader_error", *expected[2:]]


@given(st.floats(0, 1), st.integers(1, 3000), st.booleans())
def test_a_zeroed_block_never_shrinks_the_denominator_and_is_played_again(whole, share, length, numbered):
    folder, text = whole[0], whole[1] if numbered else unnumbered(whole[1])
    journal = folder.path / "journal.jsonl"
    journal.write_bytes(text)
    before, lines = folder.read(), text.splitlines(keepends=True)
    first, last = len(lines[0]), len(text) - len(lines[-1])
    start = first + round(share * (last - first))
    end = min(start + length, last)
    journal.write_bytes(damaged := text[:start] + b"\0" * (end - start) + text[end:])
    events = (json.loads(line) for line in lines if line[:-1] not in damaged)
    touched = {(each["task"], each["trial"]) for each in events if "task" in each}

    with folder.writing() as writing:
        for key, episode in writing.run.episodes.items():
            assert episode.detail == DAMAGED if key in touched else episode == before.episodes[key]
        writing.restart_damaged(100)
        for task, trial in touched:
            key = {"at": 100, "task": task, "trial": trial}
            writing.record(Started(**key))
            if not writing.run.episodes[task, trial].steps:
                writing.record(ModelCallEvent(**key, call=call(), charged_seconds=1))
            writing.record(Ended(**key, outcome="loop"))
    assert folder.read() == writing.run and journal.read_bytes().startswith(damaged)
    conversations = [(each.key, len(each.steps)) for each in folder.conversations(writing.run)]
    assert sorted(conversations) == [(key, 1) for key in sorted(before.episodes)]


def test_episodes_played_at_once_keep_their_verdicts_beside_a_damaged_one(tmp_path):
    folder, keys = RunFolder(tmp_path), [{"at": 1, "task": task, "trial": 0} for task in "abc"]
    folder.create(manifest())
    with folder.writing() as journal:
        journal.record(Planned(at=0, tasks=[{"id": task} for task in "abc"], trials=1))
        for kind, fields in (
            (Started, {}),
            (ModelCallEvent, {"call": call(), "charged_seconds": 1}),
            (Ended, {"outcome": "loop"}),
        ):
            for key in keys:
                journal.record(kind(**key, **fields))
    damage(tmp_path / "journal.jsonl", "zeroed", "called", "b")
    assert outcomes(folder.read()) == ["loop", "grader_error", "loop"]


@pytest.mark.parametrize(
    ("how", "event", "numbered"), [("deleted", "called", True), ("deleted", "called", False), ("zeroed", "ended", True)]
)
def test_a_damaged_episode_is_never_regraded_and_resume_plays_it_again(rig, how, event, numbered):
    write_suite(rig)
    server, journal = rig.serve(calls_yes), rig.folder / "runs/a/journal.jsonl"
    task = rig(*RUN).json["episodes"][1]["task"]
    damage(journal, how, event, task, last=True, numbered=numbered)
    damaged = journal.read_bytes()

    rescored = rig("rescore", "a", "--json")
    assert (rescored.status, rescored.outcomes) == (1, ["passed", "grader_error", "passed"])
    assert (rescored.json["scored"], rescored.json["pass_rate_max"]) == (3, 1)
    assert (
        "missing lines in 1 episode" in rescored.json["notes"][0] and "rig resume runs/a" in rescored.json["notes"][0]
    )
    resumed = rig("resume", "a", "--json")
    # Replies that lead up to the damage without a break are not paid for again.
    assert (resumed.status, resumed.outcomes, len(server.requests)) == (0, ["passed"] * 3, 6 + 2 * (event != "ended"))
    assert "damaged or missing lines" in resumed.json["notes"][0] and "rig resume" not in resumed.json["notes"][0]
    assert rig("rescore", "a", "--json").json["changes"] == [] and journal.read_bytes().startswith(damaged)


def test_a_released_tau2_conversation_that_lacks_a_write_is_not_graded(rig):
    cancel = Says(calls=[("cancel_reservation", {"reservation_id": "EHGLP3"})])
    rig.serve(chat(agent=lambda asked: cancel if asked.turn == 0 else None))
    assert rig.run("--tasks", EASY[0]).outcomes == ["failed"]
    journal = rig.folder / "runs/a/journal.jsonl"
    lines = unnumbered(journal.read_bytes()).splitlines(keepends=True)
    journal.write_bytes(
        b"".join(line for line in lines if b'"cancel_reservation"' not in line or b"called" not in line)
    )
    assert rig("rescore", "a", "--json").json["episodes"][0]["detail"] == DAMAGED


def test_a_lost_plan_and_a_lost_rescoring_leave_the_grades_as_played(rig):
    write_suite(rig)
    rig.serve(calls_yes)
    played, journal = rig(*RUN).json, rig.folder / "runs/a/journal.jsonl"
    write_suite(rig, answer="no")
    assert rig("rescore", "a", "--json").json["passed"] == 0
    write_suite(rig)
    journal.write_bytes(journal.read_bytes().replace(b'"planned",', b"").replace(b'"regraded",', b""))
    shown = rig("show", "a", "--json").json
    assert (shown["series"], shown["planned"], shown["passed"]) == (played["series"], 3, 3)
    assert "missing lines in 2 places" in shown["notes"][0]
    resumed = rig("resume", "a", "--trials", "2", "--json").json
    assert (resumed["passed"], resumed["do_nothing"]["pass_rate"]) == (6, 0)


@pytest.mark.parametrize(
    ("old", "new", "numbered"),
    [
        *(
            (old, new, numbered)
            for old, new in [('"failed"', '"faiked"'), ('"called"', '"callee"'), ('"prompt_tokens"', '"prompt_tokenr"')]
            for numbered in (True, False)
        ),
        ('"failed"', '"passed"', True),
        ('"failed"', '"xxxxxx"', True),
        ('"prompt_tokens"', '"xxxxxxxxxxxxx"', True),
        ('"prompt_tokens":1', '"prompt_tokens":7', True),
        ('"seq"', '"sep"', True),
    ],
)
def test_damaged_letters_open_only_their_own_episode(folder, old, new, numbered):
    expected, journal = outcomes(folder.read()), folder.path / "journal.jsonl"
    text = journal.read_bytes() if numbered else unnumbered(journal.read_bytes())
    before, start, rest = text.partition(b'"task":"1"')
    journal.write_bytes(before + start + rest.replace(old.encode(), new.encode(), 1))
    expected[1] = "grader_error"
    assert outcomes(folder.read()) == outcomes(folder.read(calls=False)) == expected


@given(st.floats(0, 1), st.sampled_from(b'ax07_ ",'), st.booleans())
def test_no_single_letter_locks_a_run(whole, share, letter, numbered):
    folder, text = whole[0], bytearray(whole[1] if numbered else unnumbered(whole[1]))
    text[round(share * (len(text) - 1))] = letter
    (folder.path / "journal.jsonl").write_bytes(text)
    assert len(folder.read().episodes) >= 6


def test_a_journal_that_was_only_laid_out_anew_is_whole(folder):
    before, journal = folder.read(), folder.path / "journal.jsonl"
    journal.write_text("".join(json.dumps(json.loads(line)) + "\n" for line in journal.read_text().splitlines()))
    assert folder.read() == before


def test_outcomes_are_read_without_decoding_a_whole_journals_calls(folder, monkeypatch):
    expected = outcomes(folder.read())
    monkeypatch.delattr("rig.store.folder.decode")
    assert outcomes(folder.read(calls=False)) == expected


@pytest.mark.parametrize(
    ("file", "old", "new", "finish"),
    [
        ("journal.jsonl", '"event":"called"', '"event":"called","novelty":1', bytes),
        ("journal.jsonl", '"meter":{', '"meter":{"novelty":1,', bytes),
        ("journal.jsonl", '"event":"called"', '"event":"called","novelty":1', unnumbered),
        ("journal.jsonl", '"event":"sitting"', '"event":"novelty"', unnumbered),
        ("journal.jsonl", '"outcome":"failed"', '"outcome":"novelty"', with_new_checksums),
        ("manifest.json", '"slots": 1', '"slots": 1, "novelty": 1', bytes),
    ],
)
def test_a_run_from_a_newer_rig_says_so_and_is_not_touched(rig, file, old, new, finish):
    path = write_run(rig.folder / "runs/a", ["PF"]).path
    (path / file).write_bytes(finish((path / file).read_text().replace(old, new, 1).encode()))
    with (path / "journal.jsonl").open("a") as journal:
        journal.write('{"at":1,"ta')
    before = {each: each.read_bytes() for each in path.iterdir()}
    assert "from a newer rig: this one does not know 'novelty'" in rig("rescore", "a").error(1)
    assert before == {each: each.read_bytes() for each in before}
