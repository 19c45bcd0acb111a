"""An application for a sandbox's port 8000. It notes each request's head in "heard"."""

import base64
import contextlib
import hashlib
import http.server

GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
RAW = {
    "/chunked": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1;x=y\r\nc\r\n0\r\n\r\n",
    "/closed": b"HTTP/1.0 200 OK\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nX-Accel-Redirect: /x\r\nEmpty:\r\n\r\nabc",
    "/interim": b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 418 Teapot\r\nContent-Length: 3\r\n\r\nabc",
    "/two": b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nabcHTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged",
    "/short": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc",
    "/same": b"HTTP/1.1 304 Not Modified\r\nETag: x\r\n\r\n",
    "/garbage": b"hello\r\n\r\n",
    "/switch": b"HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n\r\n",
    "/endless": b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 100_000,
}


class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def read_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:size]
        return body

    def echo_frames(self):
        accept = base64.b64encode(hashlib.sha1(self.headers["Sec-WebSocket-Key"].encode() + GUID).digest())
        head = (
            b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: "
        )
        self.wfile.write(head + accept + b"\r\n\r\n\x81\x05first")
        while start := self.rfile.read(6):
            text = bytes(byte ^ start[2 + at % 4] for at, byte in enumerate(self.rfile.read(start[1] & 127)))
            self.wfile.write(bytes([start[0], len(text)]) + text)

    def await_departure(self):
        with contextlib.suppress(ConnectionError):
            self.rfile.read()
        with open("left", "a") as left:
            print(self.path, file=left)

    def do_GET(self):
        with open("heard", "a") as heard:
            print(self.requestline, self.headers, sep="\n", file=heard)
        if self.path in RAW:
            self.wfile.write(RAW[self.path])
        elif self.path == "/socket":
            self.echo_frames()
        elif self.path.startswith("/wait/"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\nbegun" if self.path == "/wait/body" else b"")
            self.await_departure()
        elif self.path.startswith("/early/"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(int(self.path.removeprefix("/early/"))))
            self.wfile.write(self.read_body())
        else:
            body = self.read_body() or self.requestline.encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(body))
            self.wfile.write(body if self.command != "HEAD" else b"")
        self.close_connection = True

    do_POST = do_HEAD = do_GET


if __name__ == "__main__":
    http.server.ThreadingHTTPServer(("127.0.0.1", 8000), App).serve_forever()
