"""A random-weight model with SmolLM2's tokenizer: the real server loads it, and reads a prompt, in a moment."""

import json

import gguf
import numpy as np

from rig.profiles.loading import load_profile
from rig.servers import convert
from rig.servers.weights import find_checkpoint

WIDTH, LAYERS = 64, 2


def smoke_checkpoint():
    weights = find_checkpoint(load_profile("smoke").model_copy(update={"quant": None}))
    weights.fetch()
    return weights.path


def begin_model(path, architecture, layers, context):
    """A writer that has the shape and the tokenizer, and waits for its tensors."""
    source = smoke_checkpoint()
    config = json.loads((source / "config.json").read_bytes())
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": layers}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    config |= {"max_position_embeddings": context}
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    convert.add_shape(writer, config)
    convert.add_tokenizer(writer, source, config)
    return writer, config


def write_tiny_model(path, hybrid=False, context=8192):
    writer, config = begin_model(path, "qwen35" if hybrid else "llama", LAYERS, context)
    square, row = (WIDTH, WIDTH), (WIDTH,)
    attention = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], square)
    feed_forward = dict.fromkeys(["ffn_gate", "ffn_up", "ffn_down"], square) | {"attn_norm": row}
    layers = _hybrid_layers(writer, attention) if hybrid else [attention | {"ffn_norm": row}] * LAYERS
    shapes = {"token_embd": (config["vocab_size"], WIDTH), "output_norm": row}
    for index, layer in enumerate(layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in (layer | feed_forward).items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = (
            np.ones(shape)
            if "norm" in name
            else -np.ones(shape)
            if name.endswith("ssm_a")
            else random.normal(0, 0.2, shape)
        )
        if name == "token_embd":
            values[:400] = 0  # so that it never picks a control token, or half of a character
        writer.add_tensor(name if name.endswith(("ssm_a", ".bias")) else f"{name}.weight", values.astype(np.float32))
    convert.finish(writer)
    return path


def _hybrid_layers(writer, attention):
    """One recurrent layer and one of full attention, as Qwen3.5 alternates them."""
    writer.add_key_length(WIDTH)
    writer.add_value_length(WIDTH)
    writer.add_rope_dimension_count(16)
    writer.add_rope_dimension_sections([3, 3, 2, 0])
    writer.add_full_attention_interval(2)
    writer.add_ssm_conv_kernel(4)
    writer.add_ssm_inner_size(WIDTH)
    writer.add_ssm_state_size(WIDTH)
    writer.add_ssm_time_step_rank(1)
    writer.add_ssm_group_count(1)
    square, row = (WIDTH, WIDTH), (WIDTH,)
    recurrent = {"attn_qkv": (3 * WIDTH, WIDTH), "attn_gate": square, "ssm_conv1d": (3 * WIDTH, 4), "ssm_dt.bias": (1,)}
    recurrent |= {"ssm_a": (1,), "ssm_beta": (1, WIDTH), "ssm_alpha": (1, WIDTH), "ssm_norm": row, "ssm_out": square}
    full = attention | {"attn_q": (2 * WIDTH, WIDTH), "attn_q_norm": row, "attn_k_norm": row}
    return [layer | {"post_attention_norm": row} for layer in (recurrent, full)]
