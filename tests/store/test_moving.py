"""A run finds its files wherever its project goes, and a name is not hidden by a folder."""

import json
import shutil

import pytest

from rig.schema.profile import Profile, RunOptions
from rig.schema.run import Run
from rig.store.moving import relocated
from tests.support.projects import RUN, calls_yes, write_suite
from tests.support.runs import manifest


@pytest.mark.parametrize(("carry", "is_released"), [(shutil.move, True), (shutil.copytree, False)])
def test_a_project_with_its_own_suite_and_profile_is_moved_or_copied(rig, carry, is_released):
    old, new = rig.folder / "old", rig.folder / "deeper/new"
    rig.folder = old
    write_suite(rig)
    server = rig.serve(calls_yes)
    rig(RUN[0], "--profile", "profiles/model.toml", *RUN[3:])
    if is_released:
        stored = json.loads((old / "runs/a/manifest.json").read_text())
        del stored["folder"]
        rig.write("runs/a/manifest.json", json.dumps(stored))
    carry(old, new)
    rig.folder = new
    server.close()
    rig.serve(calls_yes)  # at another URL, which only the profile in the new place knows

    assert rig("resume", "a", "--trials", "2", "--json").outcomes == ["passed"] * 6
    write_suite(rig, answer="no")
    rig.folder = new.parent
    assert rig("rescore", "new/runs/a", "--json").outcomes == ["failed"] * 6


@pytest.mark.parametrize("created_in", [None, "/gone/project/runs/a"])
def test_every_kind_of_path_follows_the_project_and_one_outside_it_stays(tmp_path, created_in):
    project, outside = tmp_path / "new", tmp_path / "server"
    names = {
        "suite": "s/tasks.json",
        "tools": "tools.json",
        "tau2": "tau2-bench",
        "weights": "w/a.gguf",
        "template": "t",
    }
    for path in (outside, project / "server", project / "a.gguf", *(project / name for name in names.values())):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    run = Run(str(project / "runs/a"), manifest().model_copy(update={"folder": created_in}))
    old = {key: f"/gone/project/{name}" for key, name in names.items()}
    profile = Profile(name="p", weights=old.pop("weights"), template=old.pop("template"), binary=str(outside))
    found = dict(relocated(profile, run)) | dict(relocated(RunOptions(**old), run))
    assert {key: found[key] for key in names} == {key: str(project / name) for key, name in names.items()}
    assert found["binary"] == str(outside)


def test_a_folder_hides_neither_a_suite_nor_a_run_of_its_name(rig):
    rig.serve(lambda _: "Hello")
    args = ("--profile", "model", "--suite", "tooltrap", "--limit", "1", "--trials", "1", "--no-preflight", "--json")
    assert rig("run", *args, "--out", "tooltrap").json["scored"] == 1
    assert rig("resume", "tooltrap", "--limit", "2", "--json").json["scored"] == 2
    shutil.copytree(rig.folder / "tooltrap", rig.folder / "runs/old")
    shutil.copytree(rig.folder / "tooltrap", rig.folder / "old/inside")
    assert rig("show", "old", "--json").json["run"] == "runs/old"
