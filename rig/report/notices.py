"""The short texts that `--notify` sends."""

from itertools import combinations

from rig.analysis.pairing import Pairing
from rig.analysis.pooling import Side
from rig.analysis.sequential import family_alpha
from rig.analysis.study import StoredStudy
from rig.report import comparison, result, study
from rig.report.progress import standing
from rig.schema.record import Json

_CLAIMS = {"no_worse": "no worse than", "worse": "worse than", "better": "better than", "equivalent": "equivalent to"}


def verdict_notices(stored: StoredStudy) -> list[str]:
    rules = stored.rules
    verdicts = stored.test.verdicts() if stored.test else {}
    found: list[tuple[str, str, str | None]] = [(name, verdict, rules.baseline) for name, verdict in verdicts.items()]
    for (a, ours), (b, theirs) in combinations(stored.runs.items(), 2) if not rules.baseline else ():
        if a.benchmark == b.benchmark:
            pairing = Pairing(Side(a.profile, [ours]), Side(b.profile, [theirs]))
            verdict = pairing.verdict(rules.margin, family_alpha(len(rules.profiles)))
            found.append((a.profile, verdict, f"{b.profile} on {ours.pins.benchmark.domain}"))
    return [f"{name} is {_CLAIMS[verdict]} {other}." for name, verdict, other in found if verdict != "undecided"]


def ending_notice(document: Json, failure: str) -> str:
    if "against_baseline" in document:
        verdicts = [f"{each['profile']}: {each['verdict']}" for each in document["against_baseline"]]
        lines = [f"{study.headline(document)}.", *verdicts]
    elif "comparisons" in document:
        lines = [f"{comparison.verdict_sentence(pair, document['margin'])}." for pair in document["comparisons"]]
    else:
        lines = [f"{result.title(document)}: {result.headline(document)}"]
    return "\n".join(
        [f"{document['run']} is {standing(document)}.", *lines, *([f"It failed: {failure}"] if failure else [])]
    )
