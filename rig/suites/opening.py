"""Opening the suite that a run's options name."""

from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rig.schema.errors import BadInput
from rig.schema.profile import RunOptions
from rig.suites.base import Suite
from rig.suites.tau2.suite import open_tau2

if TYPE_CHECKING:
    from rig.suites.trace.suite import TraceSuite


def open_suite(
    options: RunOptions, log: Path, timeout: float, rescoring: bool = False
) -> AbstractAsyncContextManager[Suite]:
    """`timeout` is how long a suite's own work may take before it counts as hung."""
    if options.suite:
        return nullcontext(trace_suite(options))
    if options.tools:
        raise BadInput("--tools goes with a file in the public tool-selection format. Name it with --suite PATH.")
    if options.domain:
        return open_tau2(options, log, timeout, lenient=rescoring)
    raise BadInput("Name what to run, like --domain airline or --suite tooltrap.")


def trace_suite(options: RunOptions) -> "TraceSuite":
    assert options.suite
    return _loaded(options.suite, options.tools, options.pad_tools)


@cache
def _loaded(reference: str, tools: str | None, pad_tools: int | None) -> "TraceSuite":
    """Once, so that every run of a study sees the same tasks."""
    from rig.suites.trace.loading import load
    from rig.suites.trace.suite import TraceSuite

    return TraceSuite(load(reference, tools, pad_tools), pad_tools)
