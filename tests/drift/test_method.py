import asyncio
import random

import numpy as np
import pytest

from rig.analysis.divergence import agrees, divergence, mean_interval, prediction
from rig.analysis.reply_parts import choose_windows, reply_parts
from rig.schema.chat import Reply, Request
from rig.schema.drift import Window
from rig.schema.profile import Sampling
from rig.schema.traffic import Conversation, StoredConversation, Turn
from rig.servers.engines.vllm_forcing import VllmForcer
from rig.workflows.drift.sample import turn_order
from rig.workflows.traffic import sample_traffic
from tests.real.test_families import SCRIPTS


def listed(logprobs, count):
    return {int(token): float(logprobs[token]) for token in np.argsort(-logprobs)[:count]}


@pytest.mark.parametrize(("kept", "given"), [(32, 128), (20, 20)])
@pytest.mark.parametrize("peak", [1.5, 4])
@pytest.mark.parametrize("noise", [0.02, 0.5])
def test_kl_from_two_lists_is_near_the_exact_figure_and_its_bound_is_never_above(kept, given, peak, noise):
    draws = np.random.default_rng(0)
    logits = draws.normal(0, peak, (300, 2000))
    p, q = (each - np.logaddexp.reduce(each, 1, keepdims=True) for each in (logits, draws.normal(logits, noise)))
    tops, exact = [listed(row, kept) for row in p], (np.exp(p) * (p - q)).sum(1)
    estimate, least, _ = divergence(
        tops, [prediction(top, listed(row, given)) for top, row in zip(tops, q, strict=True)]
    )
    assert (least <= exact + 1e-9).all()
    assert estimate.mean() == pytest.approx(exact.mean(), rel=0.05 if given > kept else 0.15)


def test_a_likely_token_that_leaves_the_list_is_not_hidden_in_the_rest():
    top, own = {1: np.log(0.9), 2: np.log(0.05), 3: np.log(0.04)}, {2: np.log(0.05), 3: np.log(0.04), 4: np.log(0.001)}
    assert divergence([top], [prediction(top, own)])[1][0] > 0.9 * np.log(0.9 / 0.001) - 0.1
    assert not agrees(top, prediction(top, own))
    assert agrees({1: -1, 2: -1}, prediction({1: -1, 2: -1}, {2: -0.9, 1: -1.1}))


def test_the_interval_covers_the_mean_when_conversations_differ_and_a_few_tokens_dominate():
    draws, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        counts = draws.integers(20, 200, 20)
        sums = draws.gamma(0.2 * counts, 5) * draws.lognormal(-0.125, 0.5, 20)
        low, high = mean_interval(sums, counts)
        covered += low <= 1 <= high
    assert 920 <= covered <= 980 and mean_interval(sums[:2], counts[:2]) is None


@pytest.mark.parametrize(
    ("ending", "pieces", "parts"),
    [
        ("<think>\n", SCRIPTS["qwen35"], {"thinking": 4, "prose": 1, "tool_calls": 6}),
        ("<think>\n", ["Let me", " use <tool_call>"], {"thinking": 2}),
        ("<think>\n\n</think>\n\n", ["Hi", "."], {"prose": 2}),
        ("", SCRIPTS["hermes"], {"tool_calls": 5}),
        ("", SCRIPTS["gemma4"], {"thinking": 6, "tool_calls": 4}),
        ("<|start|>assistant", SCRIPTS["gpt-oss"], {"thinking": 7, "prose": 1, "tool_calls": 2}),
        ("", ["<|channel|>", "final", "<|message|>", "Hi"], {"prose": 4}),
        ("", ["[THINK]", "So", "[/THINK]", "[TOOL_CALLS]", "f"], {"thinking": 3, "tool_calls": 2}),
        ("", ['{"', 'name": ', '"f"}'], {"tool_calls": 3}),
        ("", ["One", " moment.", "<", "tool", "_call>"], {"prose": 2, "tool_calls": 3}),
    ],
)
def test_a_reply_is_split_by_its_familys_markers(ending, pieces, parts):
    assert {part: end - start for part, start, end in reply_parts(ending, pieces)} == parts


def test_long_thinking_is_sampled_and_calls_are_whole():
    first, second, call = choose_windows(
        [Window("thinking", 0, 1000), Window("tool_calls", 1000, 1300)], random.Random(0)
    )
    assert first.end == first.start + 48 <= 500 <= second.start == second.end - 48 and call[1:] == (1000, 1300)


def test_rare_deep_turns_come_early_and_every_turn_comes_once():
    def conversation(number, tokens):
        request = Request("agent", [{"role": "system", "content": str(number)}, {"role": "user", "content": "Hi"}])
        return Conversation(str(number), [Turn(request, Reply(content="Hi"), tokens)] * 3)

    order = [
        (each.id, turn)
        for each, turn in turn_order([conversation(n, 900 if n < 99 else 25_000) for n in range(100)], 0)
    ]
    assert "99" in dict(order[:4]) and len(dict(order[:200])) == 100 and len(set(order)) == len(order) == 300


def test_built_in_traffic_is_seeded_and_survives_storage(tmp_path):
    one, same, other = (asyncio.run(sample_traffic(None, seed, 20, [], tmp_path / "log")) for seed in (1, 1, 2))
    assert one == same != other and any(turn.reply.tool_calls for each in one for turn in each.turns)
    assert [StoredConversation.of(each).restored() for each in one] == one


def test_vllm_is_read_at_the_replys_positions_without_its_extra_token():
    async def post(path, body, *_):
        def at(token):
            return {str(token): {"logprob": -30.0}} | {str(1000 + token + n): {"logprob": -1.0 - n} for n in range(20)}

        if "prompt_logprobs" not in body:
            return {"choices": [{"token_ids": [7, 8, 9]}]}
        choices = [{"index": n, "prompt_logprobs": [None, *map(at, each[1:])]} for n, each in enumerate(body["prompt"])]
        return {"choices": choices, "usage": {"prompt_tokens": 1}}

    forcer, prompt = VllmForcer(post, "model"), [1] * 400
    reply = asyncio.run(forcer.generate(prompt, Sampling(), 0))
    for rebatched in (False, True):
        tops = asyncio.run(forcer.force(prompt, reply, "abc", [Window("prose", 1, 3)], rebatched))
        assert [(next(iter(top)), min(top.values())) for top in tops] == [(1008, -20), (1009, -20)]
