"""A model that always says the same thing, so that a real server's template, grammar and parser can be tested.

Its one layer does nothing, so the next token depends only on the last. Each piece of the script is one token, which
leads to the next piece. Any other token leads to the first.
"""

import re

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

from rig.servers import convert
from tests.support.tiny_model import WIDTH, begin_model

_MARKER = re.compile(r"<[^\s<>=]+>|\[[A-Z_/]+\]")
_CERTAIN = 10


def write_scripted_model(path, script, markers=(), context=8192, template=None):
    """`script` lists the reply's tokens, and none may come twice: join a repeated one to its neighbour.

    A prompt whose last token is in the script is continued from there, as when a template closes the thinking itself.
    `markers` are further special tokens. `template` is the text of a chat template to store in the file.
    """
    assert len(set(script)) == len(script) < WIDTH
    writer, config = begin_model(path, "llama", 1, context)
    stored, keys = writer.kv_data[0], gguf.Keys.Tokenizer
    if template:
        stored[keys.CHAT_TEMPLATE].value = template
    tokens, types = stored[keys.LIST].value, stored[keys.TOKEN_TYPE].value
    ids = [_token(piece, tokens, types) for piece in script]
    for marker in markers:
        _token(marker, tokens, types)

    unit = np.eye(WIDTH, dtype=np.float32)
    embedding = np.tile(unit[0], (len(tokens), 1))
    embedding[ids] = unit[1 : len(ids) + 1]
    output = np.zeros_like(embedding)
    output[[*ids, config["eos_token_id"]]] = _CERTAIN * unit[: len(ids) + 1]
    tensors = {"token_embd": embedding, "output": output}
    tensors |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = np.zeros_like(unit)
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    convert.finish(writer)
    return path


def _token(piece, tokens, types):
    """The piece's id, once it is in the vocabulary."""
    is_marker, letters = _MARKER.fullmatch(piece), bytes_to_unicode()
    spelling = piece if is_marker else "".join(letters[byte] for byte in piece.encode())
    if spelling not in tokens:
        tokens.append(spelling)
        types.append(gguf.TokenType.USER_DEFINED if is_marker else gguf.TokenType.NORMAL)
    return tokens.index(spelling)
