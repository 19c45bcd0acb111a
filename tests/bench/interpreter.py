"""interpreter.py measures run_code against a bare Jupyter kernel. Its lines are as those of serve.py."""

import os
import time

from e2b_code_interpreter import Sandbox
from gateway import Gateway, eventually, tool
from jupyter_client.manager import start_new_kernel
from serve import race

ROUNDS = int(os.environ.get("SBX_BENCH_ROUNDS", "15"))
NAME = "code-interpreter-v1"


def answer(client):
    said = []
    client.execute_interactive("1 + 1", output_hook=said.append, allow_stdin=False)
    assert any(message["content"].get("data") == {"text/plain": "2"} for message in said)


def run_code(box):
    assert box.run_code("1 + 1").text == "2"


def first_call():
    bare = []

    def through_sdk():
        with Sandbox.create() as box:
            run_code(box)

    def start_bare():
        bare.append(start_new_kernel())
        answer(bare[-1][1])

    def settle():
        """Neither is timed while the pool refills."""
        while bare:
            manager, client = bare.pop()
            client.stop_channels()
            manager.shutdown_kernel(now=True)
        eventually(lambda: tool("sbx-pool", "status", NAME, "-o", "ready") == "1")
        time.sleep(0.5)

    ours, theirs = race(ROUNDS, through_sdk, start_bare, prepare=settle)
    settle()
    print(f"create; run_code; kill,{ours},a kernel's start,{theirs},0.25")


def later_call():
    manager, client = start_new_kernel()
    with Sandbox.create() as box:
        eventually(lambda: tool("sbx-pool", "status", NAME, "-o", "ready") == "1")
        ours, theirs = race(ROUNDS * 20, lambda: run_code(box), lambda: answer(client))
    client.stop_channels()
    manager.shutdown_kernel(now=True)
    print(f"a later run_code,{ours},a bare kernel,{theirs},1.5")


def main():
    gateway = Gateway("access.log")
    try:
        tool("sbx-pool", "fill", NAME, "-n", "1", "-i", NAME)
        first_call()
        later_call()
    finally:
        gateway.kill()
        tool("sbx-pool", "drain", NAME)


main()
