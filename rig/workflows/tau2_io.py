"""tau2's results into a run folder, and out of one."""

import json
import sys
import tempfile
from pathlib import Path

from rig.schema.errors import BadInput
from rig.schema.record import Json, describe_changes
from rig.schema.run import Run
from rig.store.folder import RunFolder
from rig.suites.tau2.exporting import exported_info, exported_simulation
from rig.suites.tau2.importing import imported_events, imported_manifest
from rig.suites.tau2.results import read_results
from rig.suites.tau2.suite import open_tau2
from rig.system.files import replacing
from rig.system.places import cache
from rig.system.progress import counting
from rig.workflows.rescoring import grading_options


def import_results(file: Path, folder: RunFolder) -> None:
    if not folder.is_vacant:
        raise BadInput(f"{folder.path} exists and is not empty. Choose another --out.")
    results = read_results(file)
    with tempfile.TemporaryDirectory(dir=cache("drafts")) as scratch:
        draft = RunFolder(Path(scratch))
        draft.create(imported_manifest(results, ["rig", *sys.argv[1:]]))
        draft.write_source(results.model_dump(mode="json", include={"info", "tasks"}))
        with draft.writing() as journal:
            for event in counting("Importing events", imported_events(results)):
                journal.append(event, durable=False)
        draft.move_to(folder)


async def export_results(folder: RunFolder, target: Path) -> int:
    """Returns how many conversations were written."""
    run = folder.read()
    if run.pins.benchmark.suite != "tau2":
        raise BadInput(f"{run.path} is not a run of tau2. Export it as csv or parquet.")
    scored = [episode for episode in run.episodes.values() if episode.outcome.is_scored]
    if not scored:
        raise BadInput(f"{run.path} has no finished episode to export. Continue it with `rig resume`.")
    head: Json = {
        "timestamp": run.manifest.created,
        **await _info_and_tasks(folder, run, list(dict.fromkeys(each.task for each in scored))),
    }
    tasks = {task["id"]: task for task in head["tasks"]}
    with replacing(target) as draft, draft.open("w", encoding="utf-8") as file:
        file.write(json.dumps(head).removesuffix("}") + ', "simulations": [')
        episodes = (
            each for each in counting("Exporting", folder.conversations(run), len(scored)) if each.outcome.is_scored
        )
        for place, episode in enumerate(episodes):
            simulation = exported_simulation(run, episode, tasks.get(episode.task, {}))
            file.write(("," if place else "") + "\n" + json.dumps(simulation))
        file.write("\n]}\n")
    return len(scored)


async def _info_and_tasks(folder: RunFolder, run: Run, task_ids: list[str]) -> Json:
    if run.manifest.is_imported and not run.has_other_grader:
        return folder.source()
    async with open_tau2(grading_options(run, {}), cache("logs") / "worker.log", timeout=120) as suite:
        if changes := describe_changes(run.pins.graded_by.identity(), suite.benchmark.identity()):
            raise BadInput(
                f"{suite.benchmark.source} has changed since it graded this run:\n{changes}\nRun `rig rescore` first."
            )
        exported = await suite.export(task_ids, judged=run.pins.judge is not None)
    info = folder.source()["info"] if run.manifest.is_imported else exported_info(run, exported["policy"])
    return {"info": info, "tasks": exported["tasks"]}
