"""The agent loop in examples/, with a script for its model."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from gateway import eventually, tool

LOOP = Path(__file__).parents[2] / "examples/agent-loop.py"
# It tries something that fails, mends it, and answers with what it then saw.
MODEL = """
import json, sys
conversation = json.load(sys.stdin)
open(sys.argv[1], "w").write(json.dumps(conversation))
last = conversation[-1]["content"]
if len(conversation) == 2:
    print("RUN cat answer")
elif "No such file" in last:
    print("RUN echo $((6 * 7)) >answer")
elif last.strip() == "exit status 0":
    print("RUN cat answer")
else:
    print("It is", last.split()[-1])
"""


def test_the_loop_runs_commands_until_the_model_answers(gateway, tmp_path):
    seen = tmp_path / "seen"
    assert tool(sys.executable, LOOP, "the task", sys.executable, "-c", MODEL, seen) == "It is 42"
    said = [turn["content"] for turn in json.loads(seen.read_text())]
    assert said[1] == "the task" and said[3].startswith("exit status 1\n") and len(said) == 8
    assert tool("sbx-ls") == ""


def test_the_loop_gives_up_on_a_model_that_never_answers(gateway):
    done = tool(sys.executable, LOOP, "the task", "echo", "RUN true", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "no answer after 20 turns\n")
    assert tool("sbx-ls") == ""


def test_the_loop_kills_its_sandbox_when_it_is_terminated(gateway, tmp_path):
    asked = tmp_path / "asked"
    with subprocess.Popen(
        [sys.executable, LOOP, "task", "sh", "-c", 'touch "$0"; exec sleep 300', asked]
    ) as loop:
        eventually(asked.exists)
        loop.terminate()
        assert loop.wait() == 128 + signal.SIGTERM
    assert tool("sbx-ls") == ""
