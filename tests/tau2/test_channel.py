"""The worker sends only what has changed in a request, and rig puts it together again."""

import json
import random
import socket

from rig.schema.chat import ROLES, Request
from rig.suites.tau2.process import _whole_request
from rig.suites.tau2.worker.seam import Channel


def test_a_request_arrives_whole_however_it_differs_from_the_last():
    draw, (ours, theirs) = random.Random(0), socket.socketpair()
    channel, asked, histories, pairs, kept = Channel(theirs.detach()), {}, dict.fromkeys(ROLES, ()), [], 0
    with ours, ours.makefile("rb") as lines:
        for _ in range(300):
            role, tools = draw.choice(ROLES), draw.choice([None, [], [{"name": "a"}], [{"name": "b"}]])
            start = histories[role][draw.choice([0, 0, 0, 1]) : draw.choice([None, None, None, -1, 0])]
            histories[role] = [*start, *({"content": draw.choice("abc")} for _ in range(draw.randrange(3)))]
            ours.sendall(b"{}\n")
            channel.ask(role, histories[role], tools)
            change = json.loads(lines.readline())["ask"]
            kept += change["kept"]
            pairs.append((_whole_request(change, asked), Request(role, histories[role], tools)))
    channel._file.close()
    assert kept and all(arrived == sent for arrived, sent in pairs)
