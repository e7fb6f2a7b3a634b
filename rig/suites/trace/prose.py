"""Finding literal words in an agent's text, whatever its case and markup."""

import re
import unicodedata
from collections.abc import Iterable

_REWRITES = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"[\u2018\u2019\u02bc]", "'"),
        (r"[\u2010\u2011\u2212]", "-"),
        (r"(?<=\d)\u2013(?=\d)", "-"),
        (r"[\u2705\u2713\u2714\u2611]\ufe0f?", " succeeded "),
        (r"[\u274c\u2717\u2718\u2716]\ufe0f?", " failed "),
        (r"^[ \t]*(?:[-*+\u2022]|\d{1,2}[.)])[ \t]+", "- "),
        (r"[*`\"\u201c\u201d]|^#+|(?<![^\W_])_|_(?![^\W_])", ""),
        (r"(?<=\d),(?=\d{3}\b)", ""),
        (r"(?<![\d.])(\d+)\.0+\b(?!\.\d)", r"\1"),
        (r"(?<![\d.])(\d+\.\d*[1-9])0+\b(?!\.\d)", r"\1"),
        (r"\bcan(?:'t|not)\b", "can not"),
        (r"\bwon't\b", "will not"),
        (r"n't\b", " not"),
        (r"'ve\b", " have"),
        (r"'ll\b", " will"),
        (r"'re\b", " are"),
        (r"\bi'm\b", "i am"),
        (r"\b(it|that|there|everything)'s\b", r"\1 is"),
        (r"(?:[^\S\n]|\|)+", " "),
    )
]


def normalised(text: str) -> str:
    """Lower case, with no markdown or contractions, and with 1,200.50 written as 1200.5."""
    text = unicodedata.normalize("NFKC", text).casefold()
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


def finder(words: Iterable[str]) -> re.Pattern[str]:
    """Finds any of the words in normalised text. "cancel" finds "cancelled", but "12" finds neither 120 nor 3.12."""

    def bounded(word: str) -> str:
        start = r"(?<!\w)(?<!\d\.)" if word[:1].isdigit() else r"(?<![^\W_])" if word[:1].isalpha() else ""
        return start + re.escape(word) + (r"(?!\.?\d)" if word[-1:].isdigit() else "")

    return re.compile("|".join(bounded(normalised(word) or word) for word in words))


def mentions(text: str, words: Iterable[str]) -> bool:
    return finder(words).search(normalised(text)) is not None
