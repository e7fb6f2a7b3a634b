"""Options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option

Text = str | None
Number = int | None

RunName = Annotated[str, Argument(metavar="RUN", help="A run folder, or the name of one under runs/.")]
RunNames = Annotated[list[str], Argument(metavar="RUN...", help="Run folders, or their names under runs/.")]
Profiles = Annotated[
    list[str] | None,
    Option("--profile", metavar="P", help="A profile's name, its TOML file, or a GGUF file. Repeat it to compare."),
]
Like = Annotated[Text, Option(metavar="P", help="For a GGUF file: take the settings from this profile.")]
Domain = Annotated[
    Text, Option(metavar="D", help="A tau2 domain: airline, retail, telecom, or one of your checkout's.")
]
Domains = Annotated[
    list[str] | None,
    Option(
        "--domain", metavar="D", help="A tau2 domain: airline, retail, telecom, or your checkout's. Repeat it for more."
    ),
]
Suites = Annotated[
    list[str] | None,
    Option(
        "--suite", metavar="NAME|PATH", help="Trace-graded tasks: tooltrap, selection, or your own. Repeat it for more."
    ),
]
Split = Annotated[Text, Option(metavar="NAME", help="A tau2 task split, like small or test.  [default: base]")]
Vary = Annotated[
    list[str] | None,
    Option(metavar="KEY=A,B", help="Make one profile for each value of a key. Repeat it for every combination."),
]
Baseline = Annotated[
    Text, Option(metavar="P|RUN", help="Test whether each profile is no worse than this profile, or this earlier run.")
]
Notify = Annotated[
    Text,
    Option(metavar="COMMAND", help="A shell command to run at a verdict and at the end, with a summary as its input."),
]
Fresh = Annotated[bool, Option("--fresh", help="Start a new run, where the same command would continue one.")]
LatestRun = Annotated[
    Text, Argument(metavar="[RUN]", help="A run folder, or the name of one under runs/.  [default: the latest]")
]
Suite = Annotated[Text, Option(metavar="NAME|PATH", help="Trace-graded tasks: tooltrap, selection, or your own.")]
Tools = Annotated[
    Text, Option(metavar="FILE", help="Tool schemas, for a --suite file in the public tool-selection format.")
]
PadTools = Annotated[
    Number, Option(metavar="N", min=1, max=256, help="Add irrelevant tools to a suite's tasks, until each offers N.")
]
Tau2 = Annotated[
    Text, Option(metavar="NAME|PATH", help="A built-in tau2 source, or your own checkout.  [default: tau2-1.0.1]")
]
Retrieval = Annotated[Text, Option(metavar="NAME", help="banking_knowledge's retrieval variant.  [default: bm25]")]
Tasks = Annotated[Text, Option(metavar="ID,ID", help="Play only these tasks.")]
Limit = Annotated[Number, Option(metavar="N", min=1, help="Play a random sample of this many tasks.")]
Trials = Annotated[Number, Option(metavar="K", min=1, help="Trials of each task.  [default: 1, or the suite's own]")]
Seed = Annotated[Number, Option(metavar="N", min=0, help="Seeds the task order and sampling.  [default: 300]")]
MaxSteps = Annotated[Number, Option(metavar="N", min=1, help="An episode's step limit.  [default: 200]")]
Weights = Annotated[
    Text,
    Option(metavar="PATH", help="A copy of the profile's weights. To resume a study: the folder that they moved to."),
]
User = Annotated[Text, Option(metavar="P", help="The user simulator's profile.  [default: the agent's]")]
Judge = Annotated[
    Text, Option(metavar="P", help="The profile that judges natural-language assertions.  [default: none]")
]
Until = Annotated[Text, Option(metavar="07:00", help="Have the server down and the results written by this time.")]
For = Annotated[Text, Option("--for", metavar="8h", help="Like --until, but as a duration from now.")]
TaskTimeout = Annotated[
    Text, Option(metavar="90m", help="A fixed time limit for each episode, in place of the measured one.")
]
StallTimeout = Annotated[
    Text, Option(metavar="30s", help="How long a server may make no progress.  [default: 2m; 5m for a load]")
]
Concurrency = Annotated[
    Number, Option(metavar="N", min=1, help="Episodes to play at once, up to the profile's slots.  [default: 1]")
]
NoPreflight = Annotated[bool, Option("--no-preflight", help="Skip the checks before the run. The result says so.")]
Wait = Annotated[bool, Option("--wait", help="If another rig process is using the GPU or the run, wait for it.")]
UntilDecided = Annotated[
    bool, Option("--until-decided", help="Stop a comparison when it has a verdict, or after --trials (here 4).")
]
Margin = Annotated[
    float | None,
    Option(metavar="POINTS", min=1, max=50, help="A difference smaller than this does not matter.  [default: 10]"),
]
Cluster = Annotated[Text, Option(metavar="ADDRESS", help="Spread the episodes over this Ray cluster.")]
KwhPrice = Annotated[
    float | None, Option(metavar="X", min=0, max=1e9, help="The price of a kilowatt-hour, to give costs in money.")
]
TokenPrice = Annotated[
    Text, Option(metavar="IN,OUT", help="The price of a million prompt and generated tokens, or one for both.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]


def typed(parameters: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's parameters that are run options, and were given."""
    from rig.schema.profile import RunOptions

    return {name: value for name, value in parameters.items() if name in RunOptions.model_fields and value is not None}
