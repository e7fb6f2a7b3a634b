from typing import Annotated

from typer import Option

from rig.cli import options as o


def command(
    profile: Annotated[o.Text, Option(metavar="P", help="Load this profile and run its preflight.")] = None,
    domain: o.Domain = None,
    suite: o.Suite = None,
    tools: o.Tools = None,
    weights: o.Weights = None,
    like: o.Like = None,
    user: o.User = None,
    judge: o.Judge = None,
    tau2: o.Tau2 = None,
    retrieval: o.Retrieval = None,
    stall_timeout: o.StallTimeout = None,
    wait: o.Wait = False,
    as_json: o.AsJson = False,
) -> None:
    """List this box's GPUs, engines and tau2 sources, or check one profile."""
    typed = o.typed(locals())
    from rig.cli.output import present
    from rig.cli.signals import run_until_stopped
    from rig.report.doctor import box_lines, preflight_lines
    from rig.runner.spec import load_agents, new_spec
    from rig.suites.tau2.sources import OFFLINE_PIN
    from rig.workflows.doctor import examine, survey_box

    if profile is None:
        return present(run_until_stopped(lambda _: survey_box()), as_json, box_lines)
    (agent,) = load_agents([profile], weights, like)
    # The first prompt is all that matters here, and the offline pin has it.
    fallback = {"tau2": OFFLINE_PIN} | ({} if agent.run.suite else {"domain": "airline"})
    defaults = agent.run.model_copy(
        update={key: value for key, value in fallback.items() if key not in agent.run.model_fields_set}
    )
    spec = new_spec(agent, typed, defaults=defaults)
    return present(run_until_stopped(lambda shown: examine(spec, shown, wait)), as_json, preflight_lines)
