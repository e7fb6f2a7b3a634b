"""`rig bench`: how long a typical episode takes under each of some settings."""

import shlex

from rig.analysis.bench import summary
from rig.report.bench import page
from rig.schema.bench import Choice, Failure, Plan, Timing
from rig.schema.hardware import Sample
from rig.schema.measurement import Measurement
from rig.schema.record import Json
from rig.workflows.traffic import benchmark_options

__all__ = ["document", "page"]


def document(stored: Measurement, samples: list[Sample]) -> Json:
    first, *others = stored.manifest.options["profile"]
    names = [
        first,
        *(choice.profile for choice in stored.results(Choice)),
        *others,
        *(f"{first}+{change.label}" for plan in stored.results(Plan) for change in plan.offered or ()),
        *(timing.profile for timing in stored.results(Timing)),
        *(failure.profile for failure in stored.results(Failure)),
    ]
    found = summary(stored, samples, list(dict.fromkeys(names)))
    written = (found["search"] or {}).get("written")
    command = written and shlex.join(["rig", "run", "--profile", written, *benchmark_options(stored.manifest.source)])
    return found | {"next": command}
