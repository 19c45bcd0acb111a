"""A context runs calls one at a time on a kernel, and turns its output into the events that the SDKs read."""

import asyncio
import os
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from kernel import Kernel, KernelEnded, Message
from languages import LANGUAGES

Event = dict[str, Any]

END: Event = {"type": "end_of_execution"}
# A kernel ignores an interrupt that comes before the code runs.
FIRST_INTERRUPT_SECONDS = 0.2
NEXT_INTERRUPT_SECONDS = 5
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def result_of(data: dict[str, Any], is_main: bool) -> Event:
    event = {FORMATS[kind]: value for kind, value in data.items() if kind in FORMATS}
    text = event.get("text")
    # As on E2B, a string comes without its quotes.
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        event["text"] = text[1:-1]
    extra = {kind: value for kind, value in data.items() if kind not in FORMATS}
    return {"type": "result", "is_main_result": is_main, "extra": extra, **event}


def error_of(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def output_of(stream: str, text: str) -> Event:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def event_of(message: Message) -> Event | None:
    content = message["content"]
    match message["msg_type"]:
        case "stream":
            return output_of(content["name"], content["text"])
        case "execute_result" | "display_data" as kind:
            return result_of(content["data"], kind == "execute_result")
        case "error":
            return error_of(content["ename"], content["evalue"], "\n".join(content["traceback"]))
        case "execute_input":
            return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    return None


@dataclass
class Call:
    code: str
    sandbox_variables: dict[str, str]
    own_variables: dict[str, str]
    events: asyncio.Queue[Event] = field(default_factory=asyncio.Queue)
    abandoned: bool = False

    def emit(self, event: Event | None) -> None:
        if event is not None and not self.abandoned:
            self.events.put_nowait(event)


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = str(uuid.uuid4()), language, cwd
        self.kernel: Kernel | None = None
        self.turn = asyncio.Lock()
        self.removed = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def running_kernel(self, variables: dict[str, str]) -> Kernel:
        if self.removed:
            raise KernelEnded("the context has been removed")
        if self.kernel is None:
            kernel = Kernel(LANGUAGES[self.language], os.environ | variables)
            await kernel.start(self.cwd)
            self.kernel = kernel
        return self.kernel

    async def stop(self) -> None:
        """Needs no turn: a call that is running ends with an error."""
        kernel, self.kernel = self.kernel, None
        if kernel is not None:
            await kernel.stop()

    async def restart(self, variables: dict[str, str]) -> None:
        await self.stop()
        async with self.turn:
            await self.running_kernel(variables)

    async def remove(self) -> None:
        self.removed = True
        await self.stop()
        # A kernel may have been starting.
        async with self.turn:
            await self.stop()

    async def run(self, call: Call) -> None:
        async with self.turn:
            try:
                if self.kernel is not None and not await self.kernel.is_alive():
                    call.emit(output_of("stderr", "The kernel had ended, so this code runs in a new one.\n"))
                    await self.stop()
                kernel = await self.running_kernel(call.sandbox_variables)
                lasting = os.environ | call.sandbox_variables
                await kernel.set_variables(lasting | call.own_variables)
                if not call.abandoned:
                    await follow(kernel, call)
                await kernel.set_variables(lasting)
            except KernelEnded as error:
                call.emit(error_of("KernelEnded", str(error)))
                # If nobody has heard of it, the next call is to find the dead kernel.
                if not call.abandoned:
                    await self.stop()
            except Exception as error:
                call.emit(error_of("InterpreterError", repr(error)))
                raise
            finally:
                call.emit(END)


async def follow(kernel: Kernel, call: Call) -> None:
    interrupt_at, interrupted = None, False
    async for message in kernel.execute(call.code):
        if message is not None:
            call.emit(event_of(message))
            if message["msg_type"] == "execute_input":
                interrupt_at = time.monotonic() + FIRST_INTERRUPT_SECONDS
        if call.abandoned and interrupt_at is not None and time.monotonic() >= interrupt_at:
            if interrupted and not kernel.language.can_interrupt_waits:
                await kernel.stop()
            await kernel.interrupt()
            interrupt_at, interrupted = time.monotonic() + NEXT_INTERRUPT_SECONDS, True
