import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.analysis.summary import summarise
from rig.profiles.loading import load_profile
from rig.profiles.locks import changes, read_lock
from rig.schema.errors import RigError
from rig.schema.events import Ended, ModelCallEvent, Started
from rig.schema.run import DAMAGED
from rig.store.folder import RunFolder
from tests.support.runs import call, write_run


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = write_run(tmp_path_factory.mktemp("runs") / "a", ["PFT", "PI-"])
    journal = folder.path / "journal.jsonl"
    return folder, journal, journal.read_bytes()


@given(st.floats(0, 1), st.sampled_from([b"", b"\0" * 9, b"\0\0\n"]))
def test_a_journal_cut_at_any_byte_keeps_its_whole_lines_and_can_be_added_to(stored, share, debris):
    folder, journal, whole = stored
    kept = whole[: round(share * len(whole))]
    journal.write_bytes(kept + debris)
    lacks_only_its_end = whole[len(kept) :].startswith(b"\n") and debris != b"\0" * 9
    stored_events = [each for each in folder.events() if getattr(each, "detail", "") != DAMAGED]
    assert len(stored_events) == kept.count(b"\n") + lacks_only_its_end
    with folder.writing() as writing:
        if due := [each for each in writing.run.episodes.values() if not each.outcome.is_scored]:
            writing.record(Started(at=99, task=due[0].task, trial=due[0].trial))
    assert folder.read() == writing.run


@given(
    st.floats(0, 1),
    st.integers(0, 300),
    st.binary(max_size=4) | st.sampled_from([b"9", b"-", b"\n", b"null", b"1e999"]),
)
def test_a_damaged_journal_is_read_or_refused_but_never_crashes(stored, share, length, junk):
    folder, journal, whole = stored
    place = round(share * len(whole))
    journal.write_bytes(whole[:place] + junk + whole[place + length :])
    with suppress(RigError):
        assert json.loads(json.dumps(summarise(folder.read(), []), allow_nan=False))["started"] <= 5


def test_a_reply_and_a_verdict_are_on_the_disk_before_the_run_goes_on(tmp_path, monkeypatch):
    folder, synced = write_run(tmp_path / "a", ["P-"]), []
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: synced.append(os.fstat(descriptor).st_size))
    key = {"at": 50, "task": "1", "trial": 0}
    with folder.writing() as journal:
        journal.record(Started(**key))
        for event in (ModelCallEvent(**key, call=call(), charged_seconds=1), Ended(**key, outcome="loop")):
            journal.record(event)
            assert synced[-1:] == [(folder.path / "journal.jsonl").stat().st_size]


def test_a_timeout_that_is_continued_and_interrupted_stays_in_the_score(tmp_path):
    folder = write_run(tmp_path / "a", ["PT"])
    with folder.writing() as journal:
        journal.record(Started(at=50, task="1", trial=0))
        journal.record(Ended(at=60, task="1", trial=0, outcome="interrupted"))
    summary = summarise(folder.read(), [])
    assert (summary["pass_rate"], summary["episodes"][1]["seconds"]) == (0.5, 20)


def test_a_newer_format_asks_for_a_newer_rig(tmp_path):
    folder = write_run(tmp_path / "a", ["P"])
    (folder.path / "manifest.json").write_text('{"format": 2}')
    with pytest.raises(RigError, match="Upgrade rig"):
        folder.read()


def test_a_released_run_profile_and_lock_still_open_as_the_same_series(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "format-1")
    folder, profile = RunFolder.find("a"), load_profile("model")
    run = folder.read()
    summary = summarise(run, folder.samples())
    assert (summary["series"], summary["outcomes"], summary["agent"]["completion_tokens"]) == (
        "3d97850e",
        {"failed": 4},
        80,
    )
    assert sum(len(episode.conversation()) > 1 for episode in folder.conversations(run)) == 4
    assert read_lock(profile) == run.pins.agent and changes(run.pins.agent, {"settings": profile.settings()}) == ""
