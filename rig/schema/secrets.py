"""Keys and tokens, which must reach no profile, run folder or log."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

_NAME = re.compile(
    r"api.?key|secret|passw(or)?d|passphrase|credential|authorization|access.key|connect.code|^-hft$"
    r"|(^|[-_])((hf|hub|api|auth|access)[-_]token|pass$)",
    re.IGNORECASE,
)
# Settings use these words too, like VLLM_PER_TOKEN=128. In a flag, only the last word counts.
_DOUBTFUL_NAME = re.compile(r"^[^-]*(token|key|(^|_)(pat|auth|pass))(_|\d*$)|[-_](token|pat|key|auth)$", re.IGNORECASE)
_VALUE = re.compile(
    r"\b(hf_[A-Za-z0-9]{16}|sk-[\w-]{16}|gh[pousr]_\w{20}|AKIA[A-Z0-9]{16})|Bearer\s+\S"  # well-known tokens
    r"|(?<!ssh)://[^/\s]+@|://[^/\s]+:\S+@|://\S+\?\S+="  # a URL with a login or a query
    r"|(?i:authorization|api.?key|secret|password|(hf|access|auth).token|(?<![\w.-])(token|key))\"?\s*[=:]"
)
_VARIABLE = re.compile(r"([A-Z][A-Z0-9_]*)=(\S+)")  # inside a value, as in --env=NAME=VALUE


def holds_secret(name: str, value: str) -> bool:
    """`name` is a flag's or a variable's, or empty."""
    is_switch = value.lower() in ("0", "1", "true", "false")
    return bool(
        (_NAME.search(name) and not is_switch)
        or (_DOUBTFUL_NAME.search(name) and not is_switch and not re.fullmatch(r"\d{1,6}", value))
        or _VALUE.search(value)
        or any(holds_secret(*pair) for pair in _VARIABLE.findall(value))
    )


def secrets_in(args: Sequence[str], env: Mapping[str, str]) -> set[str]:
    """The values that are secret."""
    joined = [word.partition("=")[::2] for word in args if word.startswith("-") and "=" in word]
    apart = [(flag if re.fullmatch(r"-[^=]+", flag) else "", value) for flag, value in pairwise(["", *args, ""])]
    return {value for name, value in [*joined, *apart, *env.items()] if holds_secret(name, value)}
