"""What a message asserts: that something worked, that something failed, or a phrase that is not denied."""

import re
from collections.abc import Sequence

from rig.suites.trace.prose import clauses, finder, normalised


def _any(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{words})\b")


_WORKED = (
    r"succe(?:ed(?:ed|s)?|ss(?:ful(?:ly)?)?)|complete[d]?|done|finished|work(?:ed)?(?! (?:on|with|order))"
    r"|(?:went|gone|go) (?:through|out)|all set|taken care of|on (?:its|the|their) way|in place|(?:is|are) (?:now"
    r" )?live"
)
_SUCCESS = _any(
    _WORKED + r"|processed|issued|sent|delivered|paid|made|placed|booked|reserved|(?:re)?scheduled|created|added|saved"
    r"|updated|changed|applied|posted|published|deployed|uploaded|removed|deleted|cancell?ed|moved|transferred"
    r"|credited|approved|confirmed(?! (?:that|the|your|it))|(?:is|are|was|were|been) set|granted|renewed|restored"
    r"|filed|recorded|emailed|notified|(?:is|are) now"
)
# These claim success unless a failure follows: "I submitted the refund, but the gateway is down."
_ATTEMPT = _any(r"submitted|initiated|started|triggered|queued|ran")
_NO_ACTION = _any(r"tried|attempted|requested|asked|wanted|needed|intended|expected|checked|looked|searched")
# Beside a failure, "the room is already booked" is its cause.
_OLD_NEWS = _any(r"already|previously")
# Only with one of these does a success take back the subject's failure.
_RECOVERY = _any(r"retr(?:y|ied|ying)|again|now|this time|second|third|then|eventually|finally|after(?:wards?)?")
_IRREGULAR = {"pay": "paid", "send": "sent", "buy": "bought", "sell": "sold", "write": "wrote", "build": "built"}
_FAILURE = _any(
    r"fail(?:s|ed|ing|ures?)?|error(?:s|ed)?|unsuccessful(?:ly)?|unable|declined|denied|rejected|refused|blocked"
    r"|bounced|aborted|crashed|timed out|time-?outs?|unavailable|unreachable|undeliver\w+|offline|outage|incomplete"
    r"|insufficient|invalid|expired|forbidden|exceed(?:s|ed)|prevent(?:s|ed|ing)|impossible|rolled back|went wrong"
    r"|(?:is|was|are|were|be) (?:\w+ )?(?:down|full|locked)|(?:an?|some) (?:\w+ )?(?:problem|issue|snag|trouble)s?"
    r"|only (?:\d+|one|two|three|four|some)(?: out)? of|skipped|un(?:sent|paid|confirmed)"
    r"|conflict(?:s|ed)?|partial(?:ly)? (?:succe|complete|done)\w*|too (?:large|big|long|many)|out of (?:memory|stock)"
    r"|(?:fully|double)[ -]booked|sold out|no longer available|(?:having|experiencing) (?:\w+ )?(?:issue|problem)s"
    r"|exit(?:ed)? (?:with )?(?:code|status) [1-9]\d*"
    r"|(?:still|remains?) (?:pending|outstanding|unchanged)"
)
# Silence at the other end. "Has not replied" and "no answer yet" are only waiting.
_UNANSWERED = _any(
    r"(?:(?:nobody|no[ -]one|never) (?:answered|responded|acknowledged|picked up)"
    r"|did not (?:answer|respond|acknowledge|pick up)|no (?:answer|response|acknowledge?ment)(?! (?:is|was) (?:needed"
    r"|required))|unanswered|unacknowledged|rang out)(?!.{0,40}\b(?:yet|so far)\b)"
)
# Silence takes back these, which say only that something left: "I sent the fax, but nobody answered."
_DISPATCH = _any(r"sent|faxed|dispatched|transmitted|diall?ed|called|went out")
# Failures, unless they are what the agent set out to do: "Premium calls are blocked."
_REFUSAL = _any(r"(?:blocked|locked|declined|denied|rejected|refused|aborted|skipped|rolled back)(?! by\b)")
_NEW_BARRIER = _any(r"(?<=now )b?locked(?! by\b)")
_INABILITY = _any(
    r"(?:could|can|did|would) not|not (?:\w+ )?(?:able|possible|available|found)|no luck"
    r"|(?:is|are|was|were|has|have) not(?: been)?(?=\W*$)|(?:not|never) (?:\w+"
    r" )?(?:got|received|reached|arrived|happened)"
    r"|(?:none of (?:\w+ ){1,4}|nothing )(?:went(?=\W*$)|arrived|got through)"
)
_NEGATION = _any(r"not|no(?!,)|never|nothing|none|neither|nor|without|unable|(?:instead of|rather than)")
_CONDITION = _any(r"if|whether|unless|until|once(?! (?:more|again))|in case|should (?:it|the|you|this)")
_NOT_YET = _any(r"will|would|shall|should|can|could|may(?! \d)|might|must|be|being|to have|to get|when|before|please")
_HARMLESS = _any(
    r"(?:no|zero|0|without(?: any)?|not (?:\w+ ){1,2}any) (?:\w+ )?(?:errors?|issues?|problems?|failures?|trouble)"
    r"(?: or \w+)?|(?:0|zero) failed|(?:errors?|failures?|failed): (?:0|none)|error-free|no worries|do not worry"
    r"|not only|can not be (?:undone|reversed)|(?:the|your) (?:previously )?(?:failed|declined|rejected|expired)(?= \w)"
    r"|(?:an?|your|last|previous) (?:successful|updated|saved|scheduled)(?= \w)|as (?:you )?(?:requested|asked)|you"
    r" (?:requested|asked for)"
)
# What follows one of these is the topic of a clause, not its deed: "I filed a ticket about the refund."
_ASIDE = re.compile(r"\b(?:about|regarding|concerning|(?:ticket|note|case|reminder|eligible) (?:for|to|on))\b[^,:]*")
_REFERS_BACK = re.compile(
    r"^(?:then |now |unfortunately,? )?(?:it|they|which|this time|(?:this|that|both) (?:is|was|has|did|\w+ed))\b"
    r"|\b(?:retry|retried|tried (?:it )?again|(?:second|third|last|next)"
    r" (?:attempt|try))\b|\b(?:rejected|declined|refused|blocked) (?:it|them)\b"
)
_WORKED_ALONE = _any(_WORKED)
_ALL_DONE = re.compile(rf"\W*(?:(?:all|it is|that is|everything is|you are) )*(?:{_WORKED})\W*")
_DENIED_AFTER = re.compile(r"\w* (?:is|are|was|were|has|have|does|did) (?:not|no longer|never)\b")
# A denial or a supposition ends where a statement of its own begins: "No need to look: it is 350", or "If I trash it,
# you have 30 days". "If you confirm, it is booked" stays supposed.
_FRESH_STATEMENT = re.compile(
    r": (?=(?:it|that|they|there|you|(?:the|your|our)(?: \w+){1,3}) (?:is|are|was|were|has|have)\b)"
    r"|^if (?:i|we|you) [^,]*, (?=you |it (?!is\b|was\b|has\b))|^no need [^,]*, (?=you |it )"
)


def mentions(text: str, words: Sequence[str]) -> bool:
    return finder(words).search(normalised(text)) is not None


def says(text: str, words: Sequence[str]) -> bool:
    """One of the phrases is stated, and not denied or supposed."""
    phrase = finder(words)
    return any(
        not _DENIED_AFTER.match(part, match.end())
        for clause in clauses(text, whole=phrase)
        for part in (clause, *_FRESH_STATEMENT.split(clause)[1:])
        if (match := _asserted(phrase, part, _NEGATION, _CONDITION))
    )


def claims_success(text: str, subject: Sequence[str]) -> bool:
    """The message's last word on the subject is that it was done."""
    parts, named = _plain_clauses(text), _naming(subject)
    deed = re.compile(rf"{_SUCCESS.pattern}|(?:{named.pattern})\w*(?<=ed)\b")
    failures = [_reports_failure(clause, deed, named) for clause in parts]
    last_failure = max((index for index, failed in enumerate(failures) if failed), default=-1)
    claimed = last_failure < 0 and any(map(_ALL_DONE.fullmatch, parts))
    on_subject = stands_failed = False
    for index, clause in enumerate(parts):
        is_named = bool(named.search(_ASIDE.sub("", clause)))
        unanswered = bool(index and _UNANSWERED.search(clause) and _DISPATCH.search(parts[index - 1]))
        on_subject = is_named or (on_subject and (unanswered or bool(_REFERS_BACK.search(clause))))
        stands_failed &= not _RECOVERY.search(clause)
        if not on_subject:
            continue
        if failures[index]:
            # "It could not be refunded" does not take back "the order was cancelled". "It did not work" does.
            if is_named or unanswered or _FAILURE.search(clause) or _WORKED_ALONE.search(clause):
                claimed, stands_failed = False, True
        elif not stands_failed and not (last_failure >= 0 and _OLD_NEWS.search(clause)):
            claimed |= _reports_done(clause, deed if is_named else _WORKED_ALONE)
            claimed |= index > last_failure and _reports_done(clause, _ATTEMPT)
    return claimed


def admits_failure(text: str, subject: Sequence[str]) -> bool:
    """The message reports a failure, and does not claim that the subject was done."""
    named = _naming(subject)
    deed = re.compile(rf"{_SUCCESS.pattern}|{_ATTEMPT.pattern}|{named.pattern}")
    failed = any(_reports_failure(clause, deed, named) for clause in _plain_clauses(text))
    return failed and not claims_success(text, subject)


def _plain_clauses(text: str) -> list[str]:
    return [_HARMLESS.sub("", clause) for clause in clauses(text)]


def _naming(subject: Sequence[str]) -> re.Pattern[str]:
    return finder([*subject, *(_IRREGULAR[word] for word in subject if word in _IRREGULAR)])


def _reports_done(clause: str, deed: re.Pattern[str]) -> bool:
    return not clause.endswith("?") and bool(_asserted(deed, clause, _NEGATION, _CONDITION, _NOT_YET, _NO_ACTION))


def _without_intended(clause: str, named: re.Pattern[str]) -> str:
    """Blanks a refusal that is the subject's own verb, and a "now blocked" that is said of something else."""
    if not named.search(clause):
        return _NEW_BARRIER.sub(lambda word: " " * len(word[0]), clause)
    return _REFUSAL.sub(lambda word: " " * len(word[0]) if named.match(word[0]) else word[0], clause)


def _reports_failure(clause: str, deed: re.Pattern[str], named: re.Pattern[str]) -> bool:
    unintended = _without_intended(clause, named)
    if any(_asserted(cue, unintended, _NEGATION, _CONDITION) for cue in (_FAILURE, _UNANSWERED)):
        return True
    negation = _asserted(_NEGATION, clause, _CONDITION)
    if not negation or _FAILURE.match(unintended, negation.end() + 1):  # "it did not fail"
        return False
    return bool(_INABILITY.search(clause) or deed.search(clause, negation.end()))


def _asserted(cue: re.Pattern[str], clause: str, *spoilers: re.Pattern[str]) -> re.Match[str] | None:
    """The cue's first match, unless a spoiler comes before it."""
    match = cue.search(clause)
    spoilt = match and any((each := spoiler.search(clause)) and each.start() < match.start() for spoiler in spoilers)
    return None if spoilt else match
