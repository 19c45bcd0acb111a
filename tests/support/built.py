"""The images that tests/e2b/images.sh has built."""

import os
from pathlib import Path

import pytest
from gateway import tool

STORE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "sbx-tests/templates/images"


def borrow_images(home, name):
    if not (STORE / name).exists():
        pytest.skip(f"{name} is not built: run tests/e2b/images.sh build")
    if tool("cp", "-alT", STORE, Path(home) / "images", check=False).returncode != 0:
        tool("cp", "-anT", STORE, Path(home) / "images")
