"""Keys and tokens, which a profile may not hold: it is stored with each run, and shown in reports."""

import re

_NAME = re.compile(
    r"api.?key|secret|passw(or)?d|credential|access.key|connect.code|^-hft$|(^|[-_])(token|pat|key|auth)$",
    re.IGNORECASE,
)
# The prefixes of well-known tokens, a URL with a password, a bearer header, and a secret's name inside JSON.
_VALUE = re.compile(
    r"\b(hf_[A-Za-z0-9]{20}|sk-[\w-]{16}|gh[pousr]_\w{20}|AKIA[A-Z0-9]{16})|://[^/\s]+:[^/\s]+@|Bearer\s+\S"
    r"|[?&](token|key|api_key)=|\"\w*(api_key|secret|password|hf_token|access_token)\"\s*:"
)


def holds_secret(name: str, value: str) -> bool:
    """`name` is a flag's or a variable's."""
    is_setting = re.fullmatch(r"\d{1,6}|true|false", value, re.IGNORECASE)  # like VLLM_PER_TOKEN=1
    return bool((_NAME.search(name) and not is_setting) or _VALUE.search(value))
