"""Irrelevant tools, to bring a task's tools up to a stated number. Their trades are unlikely ones for a task."""

from collections.abc import Iterator, Mapping
from functools import cache

from rig.schema.errors import BadInput
from rig.schema.record import digest
from rig.suites.trace.tools import Tool

# What is kept track of, where, what is measured of it, and the work that it needs.
_THINGS = (
    ("beehive", "apiary", "brood temperature", "mite treatment"),
    ("telescope", "observatory", "tracking error", "mirror cleaning"),
    ("kiln", "pottery", "firing temperature", "relining"),
    ("weather buoy", "sea area", "wave height", "hull scraping"),
    ("seismometer", "fault zone", "ground motion", "levelling"),
    ("pipe organ", "chapel", "wind pressure", "tuning"),
    ("ski lift", "mountain", "cable tension", "greasing"),
    ("coral tank", "aquarium", "salinity", "water change"),
    ("wind turbine", "wind farm", "rotor speed", "blade inspection"),
    ("cheese cave", "creamery", "humidity", "shelf scrubbing"),
    ("lighthouse", "coast", "beam intensity", "lens polishing"),
    ("bird feeder", "nature reserve", "seed level", "refilling"),
    ("loom", "weaving mill", "warp tension", "rethreading"),
    ("orchard plot", "valley", "soil moisture", "pruning"),
    ("ice rink", "arena", "ice thickness", "resurfacing"),
    ("fountain", "park", "water flow", "descaling"),
    ("carousel", "fairground", "turning speed", "repainting"),
    ("fossil case", "museum", "light exposure", "dusting"),
    ("compost bay", "allotment", "core temperature", "turning"),
    ("salt pan", "lagoon", "brine density", "raking"),
    ("tower clock", "town", "daily drift", "winding"),
    ("mushroom bed", "grow room", "carbon dioxide", "misting"),
    ("climbing wall", "sports hall", "anchor load", "route setting"),
    ("rain gauge", "catchment", "rainfall", "funnel clearing"),
    ("bowling lane", "alley", "oil depth", "sanding"),
    ("fish ladder", "river", "current speed", "weed cutting"),
    ("glider", "airfield", "wing flex", "waxing"),
    ("maple tap", "woodland", "sap yield", "line flushing"),
    ("bat roost", "forest", "call frequency", "box repair"),
    ("sundial", "garden", "shadow offset", "realignment"),
    ("glacier stake", "ice field", "snow depth", "redrilling"),
    ("puppet stage", "theatre", "curtain travel", "restringing"),
)
MAX_PADDED = 256


def _tools_for(thing: str, site: str, measure: str, work: str) -> Iterator[Tool]:
    one, where = {f"{thing} id": f"string: The {thing}'s id."}, {site: f"string: The {site}'s name."}
    day = "string: YYYY-MM-DD."
    for name, description, args in (
        (f"list {thing}s", f"List each {thing} of one {site}.", where | {"limit?": "integer"}),
        (f"get {thing}", f"Get one {thing}'s description, age and keeper.", one),
        (f"register {thing}", f"Add a new {thing} to the {site}'s register.", where | {"label": "string"}),
        (f"retire {thing}", f"Take one {thing} out of use, and keep its history.", one | {"note?": "string"}),
        (f"get {thing} readings", f"Get the {measure} of one {thing}, day by day.", one | {"since?": day}),
        (f"log {thing} reading", f"Record the {measure} of one {thing}.", one | {"value": "number"}),
        (f"set {thing} alarm", f"Set the {measure} at which the {thing}'s keeper is told.", one | {"level": "number"}),
        (f"plan {thing} upkeep", f"Put the {thing}'s next {work} in the calendar.", one | {"date": day}),
    ):
        yield Tool(
            name=name.replace(" ", "_"),
            description=description,
            args={key.replace(" ", "_"): kind for key, kind in args.items()},
            result={"error": f"No such {thing} or {site}"},
            distractor="irrelevant",
        )


@cache
def _spare() -> list[Tool]:
    return sorted((tool for row in _THINGS for tool in _tools_for(*row)), key=lambda tool: digest(tool.name))


def padded(tools: Mapping[str, Tool], total: int) -> dict[str, Tool]:
    """The task's own tools keep their order, and are spread evenly, so that their place does not mark them out."""
    if not 1 <= total <= MAX_PADDED:
        raise BadInput(f"Tasks can be padded to between 1 and {MAX_PADDED} tools, and not to {total}.")
    mixed = [tool for tool in _spare() if tool.name not in tools][: max(total - len(tools), 0)]
    size = len(mixed) + len(tools)
    for index, tool in enumerate(tools.values()):
        mixed.insert((2 * index + 1) * size // (2 * len(tools)), tool)
    return {tool.name: tool for tool in mixed}
