"""The HTTP server that e2b-code-interpreter talks to. sbx-serve has checked each request's token."""

import asyncio
import base64
import json
import os
from collections.abc import Coroutine
from typing import Any, TypeVar

from aiohttp import web
from context import END, Call, Context
from kernel import KernelEnded
from languages import ALIASES, LANGUAGES

T = TypeVar("T")

PORT = 49999
HOME = "/home/user"
MAX_BODY = 64 << 20
MAX_HEADER = 8 << 20
MAX_CONTEXTS = 64
KEEPALIVE_SECONDS = 5

routes = web.RouteTableDef()
contexts: dict[str, Context] = {}
defaults: dict[str, Context] = {}
tasks: set[asyncio.Task[Any]] = set()


def detach(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """A handler is cancelled when its client leaves, but work on a kernel must come to its end."""
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return asyncio.shield(task)


async def read_fields(request: web.Request, **kinds: type) -> dict[str, Any]:
    """Returns the fields that are not null."""
    try:
        body = json.loads(await request.read() or "{}")
    except (ValueError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="the body is not a JSON object")
    for name, kind in kinds.items():
        if not isinstance(body.get(name), kind | None):
            raise web.HTTPBadRequest(text=f'"{name}" must be {"an object" if kind is dict else "a string"}')
    return {name: body[name] for name in kinds if body.get(name) is not None}


def sandbox_variables(request: web.Request) -> dict[str, str]:
    """This process may be older than they are, as in a pool, so the gateway sends them with each request."""
    words = os.fsdecode(base64.b64decode(request.headers.get("Sbx-Variables", ""))).split("\0")
    return dict(word.split("=", 1) for word in words if word)


def check_variables(variables: dict[str, Any]) -> dict[str, str]:
    for name, value in variables.items():
        if not isinstance(value, str) or not name or "=" in name or "\0" in name + value:
            raise web.HTTPBadRequest(
                text=f"the variable {name!a} needs a name without = and a string, with no NUL"
            )
    return variables


def language_named(given: str) -> str:
    name = given.strip().lower()
    name = ALIASES.get(name, name)
    if name not in LANGUAGES:
        raise web.HTTPBadRequest(text=f"there is no kernel for {given!a}, only for {', '.join(LANGUAGES)}")
    return name


def add_context(language: str, cwd: str) -> Context:
    if len(contexts) >= MAX_CONTEXTS:
        raise web.HTTPTooManyRequests(text=f"a sandbox may have {MAX_CONTEXTS} contexts: remove one first")
    context = Context(language, cwd)
    contexts[context.id] = context
    return context


def default_context(language: str) -> Context:
    if language not in defaults or defaults[language].removed:
        defaults[language] = add_context(language, HOME)
    return defaults[language]


def find_context(name: str) -> Context:
    if name not in contexts:
        raise web.HTTPNotFound(text=f"Context {name!a} not found")
    return contexts[name]


@routes.get("/health")
async def health(request: web.Request) -> web.Response:
    return web.json_response("OK")


@routes.post("/execute")
async def execute(request: web.Request) -> web.StreamResponse:
    fields = await read_fields(request, code=str, context_id=str, language=str, env_vars=dict)
    if "code" not in fields:
        raise web.HTTPBadRequest(text='"code" is missing')
    if fields.get("context_id") and fields.get("language"):
        raise web.HTTPBadRequest(text='give "context_id" or "language", but not both')
    call = Call(fields["code"], sandbox_variables(request), check_variables(fields.get("env_vars", {})))
    if fields.get("context_id"):
        context = find_context(fields["context_id"])
    else:
        context = default_context(language_named(fields.get("language", "")))

    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    detach(context.run(call))
    try:
        await response.prepare(request)
        while True:
            try:
                async with asyncio.timeout(KEEPALIVE_SECONDS):
                    event = await call.events.get()
            except TimeoutError:
                event = {"type": "keepalive"}
            line = json.dumps(event).encode() + b"\n"
            if event is END:
                await response.write_eof(line)
                return response
            await response.write(line)
    finally:
        call.abandoned = True


@routes.get("/contexts")
async def list_contexts(request: web.Request) -> web.Response:
    return web.json_response([context.describe() for context in contexts.values()])


@routes.post("/contexts")
async def create_context(request: web.Request) -> web.Response:
    fields = await read_fields(request, language=str, cwd=str)
    cwd = os.path.join(HOME, fields["cwd"]) if fields.get("cwd") else HOME
    if not os.path.isdir(cwd):
        raise web.HTTPBadRequest(text=f"{cwd!a} is not a directory")
    context = add_context(language_named(fields.get("language", "")), cwd)
    try:
        await detach(context.restart(sandbox_variables(request)))
    except KernelEnded as error:
        contexts.pop(context.id, None)
        raise web.HTTPInternalServerError(text=str(error)) from None
    return web.json_response(context.describe())


@routes.post("/contexts/{id}/restart")
async def restart_context(request: web.Request) -> web.Response:
    try:
        await detach(find_context(request.match_info["id"]).restart(sandbox_variables(request)))
    except KernelEnded as error:
        raise web.HTTPInternalServerError(text=str(error)) from None
    return web.json_response(None)


@routes.delete("/contexts/{id}")
async def remove_context(request: web.Request) -> web.Response:
    context = find_context(request.match_info["id"])
    del contexts[context.id]
    await detach(context.remove())
    return web.json_response(None)


async def make_app() -> web.Application:
    """The port opens once Python answers. Other kernels start at their first call."""
    await default_context("python").restart({})
    default_context("javascript")
    app = web.Application(client_max_size=MAX_BODY)
    app.add_routes(routes)
    return app


if __name__ == "__main__":
    web.run_app(
        make_app(),
        host="127.0.0.1",
        port=PORT,
        handler_cancellation=True,
        max_field_size=MAX_HEADER,
        access_log=None,
        print=None,
    )
