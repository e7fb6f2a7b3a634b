"""Lists of words, as a sentence has them."""

from collections.abc import Iterable


def joined(parts: Iterable[str], conjunction: str = "and", most: int | None = None) -> str:
    """Like "a, b and c", or "a, b and 5 more"."""
    listed = list(parts)
    if most is not None and len(listed) > most + 1:
        listed = [*listed[:most], f"{len(listed) - most} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))
