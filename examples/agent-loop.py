#!/usr/bin/env python3
"""agent-loop.py TASK MODEL...: let a model work on TASK in a sandbox, through the E2B SDK.

MODEL is a command of yours that calls any language model. It gets the conversation so far on stdin, as a JSON
array of {"role", "content"}, and prints the reply: a shell command after "RUN ", or else the final answer.
The model's key stays with that command, on the host.

    pip install e2b
    sbx-serve --listen 127.0.0.1:8080 &    # prints the name of its key's file
    export E2B_API_URL=http://127.0.0.1:8080 E2B_SANDBOX_URL=http://127.0.0.1:8080 E2B_API_KEY=...
    ./agent-loop.py 'How many primes are below 1000?' ./ask-model
"""

import json
import signal
import subprocess
import sys

from e2b import CommandExitException, Sandbox, TimeoutException

MAX_TURNS = 20
COMMAND_SECONDS = 60
SHOWN = 4000
RULES = 'To run a shell command, reply "RUN " and the command. Any other reply is your final answer.'


def ask(model: list[str], conversation: list[dict[str, str]]) -> str:
    question = json.dumps(conversation)
    return subprocess.run(model, input=question, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def run(sandbox: Sandbox, command: str) -> str:
    """A failure is something for the model to see, like any other result."""
    sandbox.set_timeout(10 * COMMAND_SECONDS)
    started = sandbox.commands.run(command, background=True, timeout=COMMAND_SECONDS)
    try:
        result = started.wait()
    except CommandExitException as failure:
        result = failure
    except TimeoutException:
        started.kill()
        return f"killed after {COMMAND_SECONDS} seconds"
    return f"exit status {result.exit_code}\n{(result.stdout + result.stderr)[-SHOWN:]}"


def main(task: str, model: list[str]) -> None:
    conversation = [{"role": "system", "content": RULES}, {"role": "user", "content": task}]
    with Sandbox.create(allow_internet_access=False) as sandbox:
        for _ in range(MAX_TURNS):
            reply = ask(model, conversation)
            if not reply.startswith("RUN "):
                print(reply)
                return
            conversation.append({"role": "assistant", "content": reply})
            conversation.append({"role": "user", "content": run(sandbox, reply.removeprefix("RUN "))})
    sys.exit(f"no answer after {MAX_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(f"usage: {__doc__.splitlines()[0]}")
    # Python would die of these without leaving the "with" block that kills the sandbox.
    for ending in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    main(sys.argv[1], sys.argv[2:])
