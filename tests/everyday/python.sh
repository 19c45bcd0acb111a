#!/bin/bash
# Python: a virtual environment, pytest and multiprocessing.
set -euo pipefail

cat >test_system.py <<'END'
import asyncio, getpass, multiprocessing, os, pty, sqlite3, ssl, subprocess, sys
from multiprocessing import shared_memory

import pytest

@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pool(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]

def test_shared_memory():
    block = shared_memory.SharedMemory(create=True, size=1 << 20)
    child = multiprocessing.get_context("fork").Process(target=block.buf.__setitem__, args=(0, 7))
    child.start()
    child.join()
    assert block.buf[0] == 7
    block.unlink()

def test_database(tmp_path):
    writer, reader = (sqlite3.connect(tmp_path / "db", isolation_level=None) for _ in "wr")
    assert writer.execute("pragma journal_mode=wal").fetchone() == ("wal",)
    writer.execute("create table t as select 42")
    assert reader.execute("select * from t").fetchone() == (42,)

def test_localhost():
    async def talk():
        server = await asyncio.start_server(lambda _, out: out.write(b"hello\n"), "localhost", 0)
        reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname()[:2])
        return await reader.readline()
    assert asyncio.run(talk()) == b"hello\n"

def test_terminal():
    master, slave = pty.openpty()
    subprocess.run([sys.executable, "-c", "import os; print(os.isatty(1))"], stdout=slave, check=True)
    assert os.read(master, 4) == b"True"

def test_surroundings():
    assert getpass.getuser() and os.cpu_count() >= 1 and sys.prefix != sys.base_prefix
    assert ssl.create_default_context().check_hostname
END

python3 -m venv --system-site-packages venv
venv/bin/pip --version >/dev/null
venv/bin/python -m pytest -q -rA --basetemp=base | grep -E '^(PASSED|FAILED|ERROR|E )'
