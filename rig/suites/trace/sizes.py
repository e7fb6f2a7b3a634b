"""Sizes in tokens, estimated with no tokenizer, so that they are the same for every model."""

import json
import re

from rig.schema.chat import Request

# Each digit counts, as it does for the tokenizers that split numbers most finely.
_TOKEN = re.compile(r" ?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,2}| ?[!-/:-@\[-`{-~]{1,2}|.", re.DOTALL)
_MARGIN = 1.2
_TOOL_MARGIN = 1.4  # some templates indent each schema
_PER_MESSAGE, _PER_CALL, _PER_REQUEST = 12, 25, 300  # what a template adds


def tokens_in(text: str) -> int:
    """Outside ASCII, a character may take a token for every two of its bytes."""
    return len(_TOKEN.findall(text)) + (len(text.encode(errors="replace")) - len(text)) // 2


def context_needed(request: Request, tool_tokens: int) -> int:
    """On the high side. It leaves out the reply."""
    calls = [call["function"] for message in request.messages for call in message.get("tool_calls", ())]
    texts = [message["content"] or "" for message in request.messages] + [json.dumps(call) for call in calls]
    markup = _PER_REQUEST + _PER_MESSAGE * len(request.messages) + _PER_CALL * len(calls)
    return round(sum(map(tokens_in, texts)) * _MARGIN + tool_tokens * _TOOL_MARGIN) + markup
