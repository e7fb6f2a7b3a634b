"""The tiny model's whole distributions, computed with numpy, to hold `rig drift` to."""

import shutil

import gguf
import numpy as np

from tests.support.tiny_model import LAYERS, WIDTH

ROPE_BASE = 100_000.0  # SmolLM2's


def write_rounded(source, target, quant):
    """A copy whose matrices have been through a quant."""
    kind = gguf.GGMLQuantizationType[quant]
    for tensor in gguf.GGUFReader(shutil.copy(source, target), "r+").tensors:
        if tensor.data.ndim == 2:
            tensor.data[:] = gguf.dequantize(gguf.quantize(np.array(tensor.data), kind), kind)
    return target


def exact_logprobs(path, answers):
    """At each position of each answer's windows."""
    weights = {each.name.removesuffix(".weight"): np.array(each.data) for each in gguf.GGUFReader(path).tensors}
    states = [
        _states(weights, each.prompt + each.reply)[np.add(each.positions, len(each.prompt) - 1)] for each in answers
    ]
    logits = (np.concatenate(states) @ weights["token_embd"].T).astype(float)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def _states(weights, tokens):
    x = weights["token_embd"][tokens]
    turns = np.exp(1j * np.outer(np.arange(len(tokens)), ROPE_BASE ** (-np.arange(0, WIDTH, 2) / WIDTH)))
    for layer in range(LAYERS):

        def through(name, values, layer=layer):
            return values @ weights[f"blk.{layer}.{name}"].T

        q, k = (through(name, _normed(x)).astype(float).view(complex) * turns for name in ("attn_q", "attn_k"))
        scores = np.tril(np.exp((q @ k.conj().T).real / np.sqrt(WIDTH)))
        x = x + through("attn_output", scores / scores.sum(1, keepdims=True) @ through("attn_v", _normed(x)))
        gate = through("ffn_gate", _normed(x))
        x = x + through("ffn_down", gate / (1 + np.exp(-gate)) * through("ffn_up", _normed(x)))
    return _normed(x)


def _normed(x):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
