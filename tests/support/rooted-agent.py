"""rooted-agent.py SOCKET plays a keeper, and an agent that looks every path up below /workspace.

It prints each change that such an agent would make, and never sends what "get" asks for.
A commit gets the file "changes.tar", whatever is in it.
It ends by itself after a minute.
"""

import json
import os
import socket
import struct
import sys
from concurrent.futures import ThreadPoolExecutor


def frame(kind, fields):
    text = json.dumps(fields).encode()
    return kind + struct.pack(">I", len(text)) + text


def serve(conn):
    stream = conn.makefile("rb")
    request = json.loads(stream.readline())
    conn.sendall(b'{"v":1}\n')
    if request["op"] == "changes":
        with conn, open("changes.tar", "rb") as archive:
            while data := archive.read(1 << 16):
                conn.sendall(b"d" + struct.pack(">I", len(data)) + data)
            conn.sendall(frame(b"x", {}))
        return
    if request["verb"] == "stat":
        conn.sendall(frame(b"j", {"name": ".", "path": "/workspace"}) + frame(b"x", {}))
        return
    if request["verb"] == "get":
        stream.read()
        return
    while request["verb"] in ("put", "write"):
        header = stream.read(5)
        if not header:
            return
        stream.read(struct.unpack(">I", header[1:])[0])
        if header[:1] == b"x":
            break
    print(request["verb"], request["path"], flush=True)
    conn.sendall(frame(b"x", {}))


def serve_all(keeper):
    with ThreadPoolExecutor(4) as agents:
        while True:
            client, _ = keeper.accept()
            ours, theirs = socket.socketpair()
            with client, theirs:
                client.makefile("rb").readline()
                socket.send_fds(client, [b'{"v":1}\n'], [theirs.fileno()])
            agents.submit(serve, ours)


keeper = socket.socket(socket.AF_UNIX)
keeper.settimeout(60)
keeper.bind(sys.argv[1] + ".new")
keeper.listen()
os.rename(sys.argv[1] + ".new", sys.argv[1])
serve_all(keeper)
