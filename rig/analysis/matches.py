"""tau2's rows beside its score: how much of the reference solutions was matched, whatever the reward rests on."""

from collections.abc import Iterable

from rig.analysis.score import ratio
from rig.schema.episode import Episode, Grade
from rig.schema.record import Json

ROWS = ("read_actions", "write_actions", "database_match")


def _results(grade: Grade | None, row: str) -> list[bool] | None:
    if grade is None:
        return None
    if row == "database_match":
        return None if grade.database_match is None else [grade.database_match]
    if grade.actions is None:
        return None
    return [action.matched for action in grade.actions if row == f"{action.tool_type}_actions"]


def run_matches(episodes: Iterable[Episode]) -> dict[str, Json | None]:
    """As in tau2, an episode with no grade is in no row. So each row says which of the scored episodes it covers."""
    grades = [episode.grade for episode in episodes if episode.outcome.is_scored]
    ungraded = sum(grade is None for grade in grades)

    def described(row: str) -> Json | None:
        covered = [results for grade in grades if (results := _results(grade, row)) is not None]
        matched, total = sum(map(sum, covered)), sum(map(len, covered))
        unrecorded = len(grades) - ungraded - len(covered)
        if not covered or (unrecorded and not total):  # "0 of 0" would say that there was nothing to match
            return None
        return {
            "matched": matched,
            "total": total,
            "rate": ratio(matched, total),
            "episodes": len(covered),
            "ungraded_episodes": ungraded,
            "unrecorded_episodes": unrecorded,
        }

    return {row: described(row) for row in ROWS}


def episode_matches(episode: Episode) -> Json:
    found: Json = {}
    for row in ("read_actions", "write_actions"):
        results = _results(episode.grade, row)
        found[row], found[f"{row}_matched"] = (None, None) if results is None else (len(results), sum(results))
    return found | {"database_match": episode.grade.database_match if episode.grade else None}
