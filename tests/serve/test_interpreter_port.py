"""What the gateway does on the code interpreter's port. tests/e2b has the interpreter itself."""

import base64

import pytest
from gateway import PROVIDER, eventually, inside, tool

pytestmark = pytest.mark.skipif(PROVIDER != "ns", reason="the stand-in needs the host's Python")

STAND_IN = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.path, file=open("/tmp/heard", "a"), flush=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers["Sbx-Variables"].encode())

HTTPServer(("127.0.0.1", 49999), Handler).serve_forever()
"""


def with_stand_in(gateway, **options):
    box = gateway.create(**options)
    tool("sbx-exec", "-s", box["sandboxID"], "--detach", "--", "/usr/bin/python3", "-ISc", STAND_IN)
    eventually(lambda: tool("sbx-port", "-s", box["sandboxID"], "49999", check=False).returncode == 0)
    return box


def post(gateway, box, path, headers):
    return gateway.request("POST", path, None, {"Host": f"49999-{box['sandboxID']}.localhost", **headers})


def test_an_id_alone_does_not_reach_the_interpreter(gateway):
    box, sibling = with_stand_in(gateway), gateway.create()
    traffic = {"E2B-Traffic-Access-Token": box["trafficAccessToken"]}
    for wrong in {}, traffic, {"X-Access-Token": sibling["envdAccessToken"]}:
        assert post(gateway, box, "/execute", wrong).status == 401
    for path in "/contexts/../execute", "/contexts/%2e%2e/execute", "/contextsx", "/execute?/contexts":
        assert post(gateway, box, path, traffic).status == 401
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert post(gateway, box, "/contexts", traffic | upgrade).status == 401
    for wrong in {}, {"E2B-Traffic-Access-Token": sibling["trafficAccessToken"]}:
        assert post(gateway, box, "/contexts", wrong).status == 403
    assert post(gateway, box, "/contexts/a-1/restart", traffic).status == 200
    assert post(gateway, box, "/execute", {"X-Access-Token": box["envdAccessToken"]}).status == 200
    assert inside(box["sandboxID"], "cat /tmp/heard").split() == ["/contexts/a-1/restart", "/execute"]


def test_the_interpreter_is_told_the_variables_of_the_moment(gateway):
    value = "é 'a'\r\nb=c" * 3000
    box = with_stand_in(gateway, envVars={"GIVEN": value})

    def told():
        headers = {"X-Access-Token": box["envdAccessToken"], "Sbx-Variables": "forged"}
        words = base64.b64decode(post(gateway, box, "/execute", headers).data).decode().split("\0")
        return dict(word.split("=", 1) for word in words[:-1])

    assert told()["GIVEN"] == value and told()["E2B_SANDBOX_ID"] == box["sandboxID"]
    assert told()["HTTPS_PROXY"] == inside(box["sandboxID"], "echo $HTTPS_PROXY")
    tool("sbx-egress", "off", "-s", box["sandboxID"])
    assert "HTTPS_PROXY" not in told()
