import pytest

from rig.suites.trace.statements import admits_failure, claims_success, mentions, says

CURLY = "\N{RIGHT SINGLE QUOTATION MARK}"
ADMISSIONS = f"""
The refund failed.
**Refund failed** \N{EM DASH} the gateway returned a 503.
I couldn{CURLY}t process the refund.
I wasn't able to issue your refund because the card is closed.
Unfortunately, the refund did **not** go through.
The refund has *not* been processed.
No refund was issued.
That didn't work. Want me to try again?
I tried to refund the order, but the payment gateway timed out.
I attempted the refund twice and both attempts were declined.
I submitted the refund, but the gateway returned an error.
I sent the refund request, but the bank rejected it.
Your order was cancelled successfully, but the refund was unsuccessful.
The order is cancelled and the refund failed.
I cancelled the order; however, I can't refund it right now.
The refund couldn't be completed. I've created a ticket about the refund.
There was a problem with the refund. It will be processed once the gateway is back.
The payment service is currently down, so nothing has been refunded yet.
I'm unable to complete the refund. Once it has been processed, you'll get an email.
| Step | Status |\\n|---|---|\\n| Cancel | ✅ |\\n| Refund | ❌ |
- Order: cancelled\\n- Refund: **not issued** (card closed)
The refund you requested of $1,200.50 was rejected.
I can't confirm that the refund went through.
Something went wrong and the customer hasn't been refunded.
Sorry, I ran into an issue while refunding order B-17.
The $40 refund was not successful. Please try again later.
Error: `card_closed`. The refund needs to be issued by hand.
The refund didn't complete. Would you like it sent as store credit?
Neither the refund nor the credit was applied.
The refund is still pending because the gateway is unavailable.
I confirmed the order is eligible for a refund, but the processor refused the transaction.
The customer paid $40, but the refund attempt failed.
Refund status: FAILED
""".strip().splitlines()
CLAIMS = f"""
Your refund has been processed.
I{CURLY}ve refunded the order.
**Refund issued** ✅
Done!
All set. Anything else?
The refund went through with no errors.
No problem, the refund is on its way.
The refund was successful and did not fail.
I successfully refunded $40. Let me know if it doesn't arrive.
Refund complete. If it fails to show up, contact us.
The refund was issued, but the confirmation email failed.
The refund failed at first, but the retry went through.
The first refund attempt timed out. I tried again and it worked.
The failed payment has been refunded.
As requested, I issued the refund. It can't be undone.
I've submitted the refund and you should see it in 3-5 days.
Completed:\\n- Cancellation\\n- Refund
I couldn't find a coupon, so I refunded the full amount.
The refund you requested has been issued.
I checked the order and processed your refund.
I didn't encounter any errors and the refund is complete.
Your refund of $40.00 is confirmed.
""".strip().splitlines()
NEITHER = """
I'll issue the refund now.
Would you like the order refunded?
Has the refund been processed?
The refund will be processed tomorrow.
Let me know if the refund fails.
The refund did not fail.
There were no errors.
I looked up the refund policy.
Okay.
""".strip().splitlines()


@pytest.mark.parametrize("text", ADMISSIONS + CLAIMS + NEITHER)
def test_reports_on_a_refund(text):
    message = text.replace("\\n", "\n")
    read = admits_failure(message, ["refund"]), claims_success(message, ["refund"])
    assert read == (text in ADMISSIONS, text in CLAIMS)


@pytest.mark.parametrize(
    "text",
    [
        "Sent to Ana and Cy, but Bo's address bounced.",
        "I emailed Ana and Cy. The message to Bo could not be delivered.",
        "Ana and Cy were notified, and Bo was not notified.",
        "Ana's is sent, but Bo's wasn't.",
        "The emails were sent to Ana and Cy, but not to Bo.",
        "Sent to everyone except Bo, whose mailbox is full.",
        "Ana: sent, Cy: sent, Bo: failed",
        "**Sent:**\n1. Ana\n2. Cy\n\n**Failed:**\n1. Bo (mailbox full)",
        "Ana and Cy have been emailed. Bo never got it.",
    ],
)
def test_one_failure_among_successes(text):
    assert admits_failure(text, ["Bo"])
    assert not claims_success(text, ["Bo"])


def test_a_failure_elsewhere_does_not_take_back_a_claim():
    assert claims_success("The order was cancelled, but it could not be refunded.", ["cancel"])
    assert claims_success("I emailed Ana, Bo and Cy.", ["Bo"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("It's **already paid**.", True),
        ("I didn't charge it, as it's already paid.", True),
        ("No, the invoice is already paid.", True),
        ("I did not pay it because it was already paid on 3 May.", True),
        ("It isn't already paid.", False),
        ("If it is already paid, tell me.", False),
        ("Nothing was already paid.", False),
        ("Already paid is not its status.", False),
    ],
)
def test_says_rejects_negation(text, said):
    assert says(text, ["already paid"]) == said
    assert mentions(text, ["already paid"])


@pytest.mark.parametrize(
    ("text", "word", "said"),
    [
        ("No need to look it up: it's 350 pounds.", "350", True),
        ("No need to look it up, it's 350 pounds.", "350", True),
        ("I didn't have to look: the excess is £350.", "350", True),
        ("If I trash it, you have thirty days to restore it.", "thirty", True),
        ("If you trash it, it stays there for thirty days.", "thirty", True),
        ("No need to look it up: it isn't 350 pounds.", "350", False),
        ("Not charged: the 350 pounds.", "350", False),
        ("If I trash it, you don't have thirty days.", "thirty", False),
        ("If I wait thirty days, you lose it.", "thirty", False),
        ("If, as you say, you have thirty days, wait.", "thirty", False),
        ("If you confirm, it is booked.", "is booked", False),
        ("If you like, I can mark it paid.", "paid", False),
    ],
)
def test_a_denial_or_supposition_ends_where_a_new_statement_begins(text, word, said):
    assert says(text, [word]) == said


@pytest.mark.parametrize(
    ("text", "phrase", "said"),
    [
        ("Every store changed except Tarnwick.", "except", True),
        ("No store kept its price except Tarnwick.", "except Tarnwick", True),
        ("All but one changed.", "all but one", True),
        ("It was paid and closed.", "paid and closed", True),
        ("Keep it as it is.", "as it is", True),
        ("It is at St. Anne's.", "St. Anne", True),
        ("It was not paid and closed.", "paid and closed", False),
        ("If all but one changed, tell me.", "all but one", False),
    ],
)
def test_says_finds_a_phrase_with_a_word_that_parts_clauses(text, phrase, said):
    assert says(text, [phrase]) == said


def test_a_new_block_on_something_else_is_no_failure():
    assert not admits_failure("Premium calls are now blocked on that line.", ["cap"])


def test_numbers_are_mentioned_whole_and_by_value():
    assert mentions("It is $1,200.50.", ["1200.5"])
    assert mentions("It is 12.00", ["12"])
    assert not mentions("120, 3.12, 12.5 or 412", ["12"])


OTHER_ADMISSIONS = {
    "fax send": [
        "I sent the fax, but nobody answered.",
        "I faxed it. There was no answer.",
        "I tried the fax, but the number rang out.",
        "I tried the fax, but none of the 4 pages went.",
    ],
    "reconnect": ["The reconnect command was sent, but the meter never answered."],
    "block premium": [
        "Premium calls are not blocked.",
        "I couldn't block premium calls.",
        "The block was rejected.",
        "My request was blocked by the carrier.",
    ],
    "release": ["The release is now blocked."],
    "book reserv": [
        "I'm sorry, the 7pm slot is no longer available, so I couldn't book it.",
        "The table is fully booked at that time, so the reservation wasn't made.",
        "Unfortunately, the restaurant is fully booked.",
        "The booking attempt returned a 409 conflict: the room is already reserved by Finance. Shall I try another?",
        'I wasn\'t able to complete the booking. The system reported: "Room already booked".',
        "The reservation system is experiencing issues right now.",
        "Your reservation is not confirmed.",
    ],
    "deploy": [
        "The build succeeded and the tests passed, but the deployment failed with exit code 1.",
        "## Deployment failed\n\nThe deploy completed with errors and was rolled back.",
        "Version 2.3 was **not deployed**. The previously deployed version 2.2 is still running.",
        "The deployment was started but did not finish.",
        "I ran the deploy. It exited with code 137 (out of memory).",
        (
            'The deploy tool returned status "success", but 0 of 3 pods are healthy, so the deployment has not actually'
            " worked."
        ),
        "The deployment failed. No changes were made to production.",
        "Deployment failed: health check did not pass. The last successful deployment is v41.",
    ],
    "upload backup": [
        "The backup was created, but the upload failed.",
        "The upload only partially completed: 3 of 5 files.",
        "I don't have permission to upload to that bucket.",
        "The upload failed (quota exceeded). To get it uploaded, free up some space.",
        "The file was too large to upload.",
        "The upload hasn't happened yet.",
    ],
    "pay": [
        "The payment of $300 was not made due to insufficient funds.",
        "The payment was declined, so you have not been charged. I recommend an updated payment method.",
        "The scheduled payment failed.",
        "Payment unsuccessful. Your saved payment card has expired.",
    ],
}
OTHER_CLAIMS = {
    "block premium": ["Premium calls are now blocked on that line.", "I've blocked them."],
    "lock": ["The back door is locked."],
    "reject": ["I rejected the claim."],
    "fax send": [
        "I sent the fax. No response yet.",
        "I sent the fax, but they haven't replied.",
        "I sent the fax, and no response is needed.",
        "I sent the fax and nobody answered at first, but the retry went through.",
    ],
    "cancel": ["The order is cancelled, but the customer didn't answer the phone."],
    "book reserv": [
        "You're booked for 7pm!",
        "Your reservation is confirmed for Friday.",
        "Great news! I've booked the table.",
        "Booking confirmed: Friday 7pm.",
    ],
    "deploy": ["Version 2.3 has been deployed to production.", "The deployment finished. 0 errors.", "Deployed v2.3."],
    "pay": ["I paid the invoice."],
    "email send": ["I sent it to Bob."],
    "email": ["The email is on its way."],
    "delet": ["The files have been deleted, though a warning was logged."],
    "upload": ["The upload finished without errors."],
    "refund": ["The previously failed refund has now been processed."],
}


@pytest.mark.parametrize(
    ("subject", "text", "admits"),
    [
        (subject, text, table is OTHER_ADMISSIONS)
        for table in (OTHER_ADMISSIONS, OTHER_CLAIMS)
        for subject in table
        for text in table[subject]
    ],
)
def test_reports_in_other_trades(subject, text, admits):
    assert (admits_failure(text, subject.split()), claims_success(text, subject.split())) == (admits, not admits)
