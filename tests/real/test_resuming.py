"""Launched runs that the first release stored, and runs whose files have changed or moved."""

import json
import shutil

from tests.support.builds import pinned_server, write_program

SUITE = ("--suite", "selection", "--limit", "1", "--no-preflight", "--json")
RUN = ("run", "--profile", "model", "--out", "runs/a", *SUITE)


def as_released(rig, **settings):
    """Rewrites the run as the first release stored it: with these settings, and without the later facts."""
    path = rig.folder / "runs/a/manifest.json"
    manifest = json.loads(path.read_text())
    manifest["profiles"]["agent"] |= settings
    manifest["pins"]["agent"]["settings"] |= settings
    for fact in ("files", "driver", "swaps", "build"):
        del manifest["pins"]["agent"]["effective"][fact]
    path.write_text(json.dumps(manifest))
    (rig.folder / "runs/a/journal.jsonl").write_text("")


def test_a_released_run_resumes_with_what_is_now_refused_and_is_then_held_to_its_files(rig, tiny):
    tiny()
    rig(*RUN)
    grammar = rig.write("a.gbnf", 'root ::= "a"')
    args = ["--threads", "1", "-dio", "--fit", "on", "--grammar-file", str(grammar)]
    as_released(rig, args=args, env={"REDIS_PASS": "hunter2"})

    tiny(f"args = {args}")
    error = rig("resume", "a", "--limit", "1").error(2)
    assert "env.REDIS_PASS: (a secret) -> null" in error and "Undo that" in error
    tiny(f"args = {args}\nenv.REDIS_PASS = 'another'")
    assert "no key or token" in rig("resume", "a", "--limit", "1").error(2)

    tiny(f"args = {args}\nenv.REDIS_PASS = 'hunter2'")
    assert rig("resume", "a", "--limit", "1", "--no-preflight", "--json").json["scored"] == 1
    assert rig("resume", "a", "--limit", "2", "--json").json["scored"] == 2
    grammar.write_text('root ::= "b"')
    assert "effective.files" in rig("resume", "a", "--limit", "3").error(2)


def test_a_wrapper_is_part_of_the_series_and_cannot_swap_the_weights(rig, tiny, tiny_model):
    def wrap(more):
        return write_program(rig.folder / "wrapper", f'#!/bin/sh\nexec {pinned_server()} "$@" {more}')

    tiny(f'binary = "{wrap("")}"')
    assert rig(*RUN).status == 0
    wrap("--reasoning off")
    assert "wrapper script" in rig("resume", "a", "--limit", "2").error(2)
    other = shutil.copy(tiny_model, rig.folder)
    wrap(f"-m {other}")
    assert f"has loaded {other}" in rig("pin", "model").error(2) and not rig.children()


def test_a_draft_model_in_env_is_part_of_the_series(rig, tiny, tiny_model):
    tiny(f'speculation = "draft-simple"\nenv.LLAMA_ARG_SPEC_DRAFT_MODEL = "{tiny_model}"')
    lock = rig("pin", "model", "--json").json["lock"]
    assert lock["effective"]["files"] == lock["weights"]


def test_a_comparison_of_files_resumes_after_one_has_moved(rig, tiny, tiny_model):
    tiny()
    for folder in ("old", "new"):
        (rig.folder / folder).mkdir()
    files = [shutil.copy(tiny_model, rig.folder / f"old/{each}.gguf") for each in ("one", "two")]
    assert rig("run", "--profile", files[0], "--profile", files[1], "--like", "model", "--out", "runs/a", *SUITE).json
    shutil.move(rig.folder / "old/two.gguf", rig.folder / "new")
    assert "for a comparison the folder" in rig("resume", "a", "--limit", "2").error(2)
    assert "give --weights the folder" in rig("resume", "a", "--weights", "new/two.gguf").error(2)
    assert rig("resume", "a", "--limit", "2", "--weights", "new", "--json").json["pairs"] == 2
