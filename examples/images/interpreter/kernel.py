"""One Jupyter kernel, as a process and its channels."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
from typing import Any

import zmq
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from languages import FLUSHED, Language

Message = dict[str, Any]

START_SECONDS = 120
TICK_SECONDS = 0.2


class KernelEnded(Exception):
    pass


class OneSpec(KernelSpecManager):
    spec: KernelSpec

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return self.spec


class Kernel:
    def __init__(self, language: Language, variables: dict[str, str]) -> None:
        self.language, self.variables, self.prelude = language, variables, language.prelude
        self.directory = tempfile.TemporaryDirectory(prefix="kernel-")
        specs = OneSpec()
        specs.spec = KernelSpec(
            argv=language.argv, env=language.variables, interrupt_mode=language.interrupt_mode
        )
        self.manager = AsyncKernelManager(
            kernel_spec_manager=specs,
            transport=language.transport,
            ip=f"{self.directory.name}/socket" if language.transport == "ipc" else "127.0.0.1",
            connection_file=f"{self.directory.name}/connection.json",
        )
        self.requests: set[str] = set()
        self.inbox: asyncio.Queue[Message] = asyncio.Queue()
        self.readers: list[asyncio.Task[None]] = []
        self.stopped = False

    async def start(self, cwd: str) -> None:
        try:
            await self.manager.start_kernel(cwd=cwd, env=self.variables)
            self.client = self.manager.client()
            # A kernel drops the output for which its reader has no room.
            self.client.context.setsockopt(zmq.RCVHWM, 0)
            self.client.start_channels(stdin=False, hb=False, control=False)
            await self.client.wait_for_ready(START_SECONDS)
        except (OSError, RuntimeError) as error:
            await self.stop()
            raise KernelEnded(f"the kernel did not start: {error}") from error
        self.readers = [asyncio.create_task(self.read_output()), asyncio.create_task(self.drop_replies())]

    async def read_output(self) -> None:
        while True:
            with contextlib.suppress(ValueError):
                message = await self.client.iopub_channel.get_msg()
                if message["parent_header"].get("msg_id") in self.requests:
                    self.inbox.put_nowait(message)

    async def drop_replies(self) -> None:
        """They repeat what the output has said, and an interrupted kernel may send none."""
        while True:
            await self.client.shell_channel.socket.recv_multipart()

    async def is_alive(self) -> bool:
        return not self.stopped and await self.manager.is_alive()

    def submit(self, code: str, silent: bool) -> None:
        self.requests.add(
            self.client.execute(
                code, silent=silent, store_history=not silent, allow_stdin=False, stop_on_error=False
            )
        )

    async def receive(self) -> Message | None:
        try:
            async with asyncio.timeout(TICK_SECONDS):
                return await self.inbox.get()
        except TimeoutError:
            if not await self.is_alive():
                raise KernelEnded("the kernel ended before the code did, and its state is lost") from None
            return None

    async def execute(self, code: str, silent: bool = False) -> AsyncIterator[Message | None]:
        """Yields all of the code's output, and None for each tick of silence."""
        self.inbox = asyncio.Queue()
        self.submit(code, silent)
        while not (message := await self.receive()) or message["content"].get("execution_state") != "idle":
            yield message
        if self.language.flush:
            self.submit(self.language.flush, silent=True)
            while not (message := await self.receive()) or message["msg_type"] not in (FLUSHED, "error"):
                if not message or message["msg_type"] != "execute_input":
                    yield message
        self.requests.clear()

    async def set_variables(self, wanted: dict[str, str]) -> None:
        """Touches only those that differ from the last time, so that the code's own changes stay."""
        names = [name for name in self.variables | wanted if self.variables.get(name) != wanted.get(name)]
        code = "\n".join([self.prelude, *(self.language.assign(name, wanted.get(name)) for name in names)])
        self.variables, self.prelude = wanted, ""
        if code:
            async for _ in self.execute(code.strip(), silent=True):
                pass

    async def interrupt(self) -> None:
        if await self.is_alive():
            await self.manager.interrupt_kernel()

    async def stop(self) -> None:
        if self.stopped:
            return
        self.stopped = True
        for reader in self.readers:
            reader.cancel()
        if self.manager.has_kernel:
            self.client.stop_channels()
            await self.manager.shutdown_kernel(now=True)
        self.directory.cleanup()
