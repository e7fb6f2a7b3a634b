"""An agent's English, cleaned of markup and cut into clauses."""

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
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\bmr\.)(?<!\bms\.)(?<!\bdr\.)(?<!\bmrs\.) ")
_TURN = re.compile(
    r"; | - |[\u2013\u2014]|, and |\b(?:but|however|although|though|while|whereas|because|since|so(?! far)"
    r"|except|as(?= (?:it|the|they|there|your)\b))\b"
)
_JOINT = re.compile(r"(, | and )")
_VERB = re.compile(
    r"\b(?:\w{2,}ed|is|are|am|was|were|has|have|had|did|does|do|will|would|can|could|may|might|should|not"
    r"|sent|paid|went|got|ran|done|made|fails|unable|please|let)\b"
)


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


def clauses(text: str, whole: re.Pattern[str] | None = None) -> list[str]:
    """A list item with no verb of its own takes its heading's, as in "Sent to:" and then "- Ana".

    A match of `whole` is never cut or dropped, even if it holds a word that parts clauses.
    """
    found, heading = [], ""
    for line in filter(None, map(str.strip, normalised(text).splitlines())):
        if not line.startswith("- "):
            heading = line if line.endswith(":") else ""
        elif not _VERB.search(line):
            line = f"{heading[-200:]} {line[2:]}"
        for sentence in _split(_SENTENCE_END, line.removeprefix("- "), whole):
            found += [clause for part in _split(_TURN, sentence, whole) for clause in _split_at_joints(part, whole)]
    return [clause for each in found if (clause := each.strip(" ,"))]


def _inside(whole: re.Pattern[str] | None, text: str) -> set[int]:
    """The positions at which a cut would break a match."""
    return {at for match in whole.finditer(text) for at in range(match.start() + 1, match.end())} if whole else set()


def _split(divider: re.Pattern[str], text: str, whole: re.Pattern[str] | None) -> list[str]:
    """A divider in which a match of `whole` begins stays, at the head of the next part."""
    parts, start, inside = [], 0, _inside(whole, text)
    for cut in divider.finditer(text):
        if cut.start() not in inside:
            parts.append(text[start : cut.start()])
            start = cut.end() if inside.isdisjoint(range(cut.start(), cut.end() + 1)) else cut.start()
    return [*parts, text[start:]]


def _split_at_joints(text: str, whole: re.Pattern[str] | None) -> list[str]:
    """A comma or an "and" parts two clauses only if each has a verb. Otherwise it joins a list."""
    parts, has_verb, at, inside = [""], False, 0, _inside(whole, text)
    for piece in _JOINT.split(text):
        if _VERB.search(piece):
            if has_verb and at not in inside:
                parts.append("")
            has_verb = True
        parts[-1] += piece
        at += len(piece)
    return [part.removesuffix(" and ") for part in parts]
