"""What differs between the languages: how a kernel starts, and the code that changes its variables."""

import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent
FLUSHED = "sbx_flushed"


@dataclass(frozen=True)
class Language:
    argv: list[str]
    assign: Callable[[str, str | None], str]  # a value of None removes the variable
    prelude: str = ""  # runs before a kernel's first call
    flush: str = ""  # for a kernel that is idle before its output is out: puts FLUSHED behind that output
    transport: str = "ipc"
    interrupt_mode: str = "signal"
    can_interrupt_waits: bool = True
    variables: dict[str, str] = field(default_factory=dict)


def assign_in_python(name: str, value: str | None) -> str:
    if value is None:
        return f"__import__('os').environ.pop({name!a}, None)"
    return f"__import__('os').environ[{name!a}] = {value!a}"


def assign_in_javascript(name: str, value: str | None) -> str:
    if value is None:
        return f"Deno.env.delete({json.dumps(name)});"
    return f"Deno.env.set({json.dumps(name)}, {json.dumps(value)});"


def assign_in_bash(name: str, value: str | None) -> str:
    """The text is typed at a terminal, so it has no byte of the value as it is."""
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return ":"
    if value is None:
        return f"unset {name}"
    escaped = "".join(f"\\x{byte:02x}" for byte in value.encode(errors="surrogateescape"))
    return f"export {name}=$'{escaped}'"


PYTHON = Language(
    [sys.executable, "-P", str(HERE / "python_kernel.py"), "-f", "{connection_file}"],
    assign_in_python,
    # The clones of a virtual machine would otherwise all draw the same numbers.
    prelude="__import__('random').seed()",
)
JAVASCRIPT = Language(
    ["deno", "jupyter", "--kernel", "--conn", "{connection_file}"],
    assign_in_javascript,
    prelude="globalThis.require = (await import('node:module')).createRequire(Deno.cwd() + '/');",
    flush=f"void Deno.jupyter.broadcast('{FLUSHED}', {{}});",
    transport="tcp",
    interrupt_mode="message",
    can_interrupt_waits=False,
    variables={"NO_COLOR": "1", "DENO_NO_UPDATE_CHECK": "1"},
)
BASH = Language(
    [sys.executable, "-P", "-m", "bash_kernel", "-f", "{connection_file}"],
    assign_in_bash,
    variables={"INPUTRC": str(HERE / "inputrc")},
)

LANGUAGES = {"python": PYTHON, "javascript": JAVASCRIPT, "typescript": JAVASCRIPT, "bash": BASH}
ALIASES = {"": "python", "js": "javascript", "ts": "typescript"}
