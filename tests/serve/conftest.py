"""The E2B SDKs, and an empty state directory for each test."""

import asyncio
import inspect
import json
import os
import threading

import pytest
from gateway import PROVIDER, clear_home, import_small_image, tool


@pytest.fixture(scope="session")
def image(home, tmp_path_factory):
    if PROVIDER != "ns":
        import_small_image(tmp_path_factory.mktemp("image"), "base")


@pytest.fixture(autouse=True)
def tidy(image):
    yield
    clear_home()


@pytest.fixture
def other_key(home):
    """A key of the team "other", which is revoked afterwards."""
    key = tool("sbx-key", "create", "other", "-o", "key")
    yield key
    tool("sbx-key", "revoke", key, check=False)


@pytest.fixture
def team(home):
    """Makes a new team with these quotas, and returns its "team", "key" and "id"."""
    return lambda *quotas: json.loads(tool("sbx-key", "create", "t" + os.urandom(6).hex(), *quotas))


class Awaited:
    """Gives the async SDK the sync one's face, so that each test is written once."""

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return self.wrap(getattr(self.inner, name))

    def __call__(self, *args, **options):
        async def call():
            result = self.inner(*args, **options)
            return await result if inspect.isawaitable(result) else result

        return self.wrap(asyncio.run_coroutine_threadsafe(call(), self.loop).result())

    @classmethod
    def wrap(cls, value):
        if isinstance(value, list):
            return [cls.wrap(item) for item in value]
        return cls(value) if callable(value) or "_async" in type(value).__module__ else value


@pytest.fixture(params=os.environ.get("SBX_TEST_SDKS", "sync async").split())
def sdk(request, gateway):
    import e2b

    return e2b.Sandbox if request.param == "sync" else Awaited(e2b.AsyncSandbox)


@pytest.fixture
def box(sdk):
    return sdk.create()
