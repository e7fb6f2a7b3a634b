"""KL over the whole vocabulary, to hold `rig drift` to. It shares no code with drift's way of forcing a reply."""

import asyncio
from pathlib import Path

import numpy as np
from pydantic_core import from_json

from rig.analysis.drift import compared_by_profile
from rig.schema.drift import Answer, Forced
from rig.servers.pool import ServerPool

VOCABULARY = 49152


def estimated_and_exact(stored, names, turns, every=1):
    """For each profile: drift's estimate, its lower bound, and the exact mean, over the same tokens."""
    answers = stored.results(Answer)[:turns]
    compared = compared_by_profile(answers, stored.results(Forced))
    p, found = asyncio.run(_logprobs(stored, stored.manifest.options["baseline"], answers, every)), {}
    for name in names:
        q = asyncio.run(_logprobs(stored, name, answers, every))
        tokens = np.concatenate([each.tokens[::every] for each in compared[name]])
        found[name] = tokens["kl"].mean(), tokens["least"].mean(), (np.exp(p) * (p - q)).sum(1).mean()
    return found


async def _logprobs(stored, name, answers, every):
    pool, profile, rows = ServerPool(), stored.loads[name].profile, []
    async with pool.open([profile], wait=False):
        server = (await pool.load({"agent": profile}, lambda _: Path(stored.path) / "exact.log"))["agent"]
        for answer in answers:
            for place, position in enumerate(answer.positions):  # each in turn, so that it is decoded as drift's are
                body = {"prompt": answer.prompt + answer.reply[:position], "n_predict": 1, "grammar": 'root ::= "."'}
                body |= {"n_probs": 0 if place % every else VOCABULARY}
                said = from_json((await server.api.http.post("/completion", json=body)).content)
                if not place % every:
                    listed = sorted(said["completion_probabilities"][0]["top_logprobs"], key=lambda each: each["id"])
                    row = np.maximum([each["logprob"] for each in listed], -100)
                    rows.append(row - np.logaddexp.reduce(row))
    return np.array(rows)
