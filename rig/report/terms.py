"""What the words on a page's first screen mean, for a reader who has not seen the docs."""

import re

# Each term, the pattern that finds it, and its meaning.
_TERMS = (
    ("Profile", r"\bprofiles?\b", "a model file with its settings"),
    ("Baseline", r"\bbaseline", "the profile that the others are tested against"),
    ("Verdict", r"\bverdict", "what a statistical test concludes"),
    ("Episode", r"\bepisodes?\b", "one conversation on one task"),
    ("Trial", r"\btrials?\b", "one pass over the tasks"),
    ("Pair", r"\bpairs?\b", "the same task, played by two profiles"),
    ("Point", r"\bpoints?\b|\bdifference\b", "one percentage point of the score"),
    ("95% interval", r"95% interval", "the range that very likely holds the true figure"),
    ("≤", "≤", "at most, since no judge checked the conditions that some tasks state in words"),
    ("No worse", r"no worse", "behind by less than the margin, if at all"),
    ("Margin", r"\bmargin\b|no worse|equivalent within", "the number of points that is too small to matter"),
    ("Undecided", r"\bundecided\b", "too few results so far to tell"),
    ("Doing nothing", r"doing nothing|do-nothing", "an agent that calls no tool, which is right on some tasks"),
    ("Trap", r"\btraps?\b|both right", "a task on which the obvious move is wrong"),
    ("Twin", r"\btwins?\b|both right", "the same task, changed so that the move is right"),
    ("Both right", r"both right", "a trap and its twin passed"),
    ("Script with no skill", r"script with no skill", "a fixed habit, such as always asking"),
    ("Open", r"\bopen episode", "cut short by an error or a time limit, so it might still pass"),
    ("Agent", r"\bagent\b", "the model under test"),
    ("Simulator", r"\bsimulator|self-play", "the model that plays the customer"),
    ("Self-play", r"self-play", "the agent's own model is the simulator"),
    ("Judge", r"judge", "a model that checks a task's assertions, which are conditions in plain language"),
    ("tau2", r"\btau2", "tau2-bench, a benchmark of customer-service tasks"),
    ("Trace-graded", r"trace-graded", "graded on the tool calls alone"),
    ("Decode", r"\bdecod", "writing a reply"),
    ("Prefill", r"\bprefill", "reading a prompt"),
    ("tok/s", r"tok/s", "tokens a second"),
    ("Wh", r"\bWh\b", "watt-hours"),
    ("Series", r"\bseries\b", "runs with the same model, settings and tasks"),
    ("Pins", r"\bpin(s|ned)?\b", "the recorded hashes, versions and settings of what ran"),
    ("Preflight", r"preflight", "checks on the server before the first episode"),
    ("Shared or throttled", r"throttled|was shared", "slowed by another program, or by heat"),
)


def used_in(markup: str) -> list[tuple[str, str]]:
    words = re.sub(r"<code>.*?</code>|<[^>]*>", " ", str(markup))
    return [(term, meaning) for term, pattern, meaning in _TERMS if re.search(pattern, words, re.IGNORECASE)]
