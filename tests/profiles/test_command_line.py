"""Pasted commands, with the shell's syntax around them."""

from pathlib import Path

import pytest

from rig.schema.errors import BadInput
from rig.workflows.command_line import read_command

UNIT = """[Service]
User=llama
Environment="A=1" "B=two words"
WorkingDirectory=/opt
ExecStart=/opt/llama-server -b 512
Restart=always"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("export A=1; export B=2;llama-server -b 512", {"env": {"A": "1", "B": "2"}}),
        ("A=1\nllama-server -b 512", {"env": {"A": "1"}}),
        ("llama-server -b 512&", {}),
        ("llama-server -b 512>log 2>&1|tee", {"ignored": ["tee"]}),
        ("llama-server \\\n # the batch\n -b 512\ncurl http://127.0.0.1:$PORT/health", {"ignored": ["curl"]}),
        ("```sh\n$ llama-server \\ -b 512\n```", {}),
        ("llama-server -b ${UNSET_BATCH:-512}", {}),
        ('N=512; ARGS="-b $N"; llama-server $ARGS', {}),
        ("sudo -E -u llama llama-server -b 512", {"ignored": ["sudo"]}),
        ("cd /opt && cd bin && ./llama-server -b 512", {"folder": Path("/opt/bin"), "program": "./llama-server"}),
        ("make llama-server -j && llama-server -b 512", {"ignored": ["make"]}),
        (UNIT, {"env": {"A": "1", "B": "two words"}, "program": "/opt/llama-server", "ignored": ["[Service]"]}),
        ("llama-server -ot blk.(1|2)=CPU -r ';\n# $A'", {"args": ["-ot", "blk.(1|2)=CPU", "-r", ";\n# $A"]}),
    ],
)
def test_a_command_is_read_as_a_shell_would(text, expected):
    expected = {"args": ["-b", "512"], "env": {}, "wrapper": [], "ignored": [], "program": "llama-server"} | expected
    command = read_command([text])
    assert {key: getattr(command, key) for key in expected} == expected


@pytest.mark.parametrize("value", ["$UNSET_THREADS", '"${UNSET_THREADS}"', "$(nproc --all)", "`nproc`", "$((2*4))"])
def test_a_value_that_only_a_shell_knows_is_never_kept(value):
    command = read_command([f"llama-server -t {value}"])
    with pytest.raises(BadInput, match="Write the value in its place"):
        command.resolved(command.args[1])
