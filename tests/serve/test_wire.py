"""What no SDK call shows: limits, broken requests, framing, and the proxy to ports."""

import base64
import gzip
import http.client
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway import envelope, eventually, inside, messages, peak_mib, start_app, state_of, tool

START = "/process.Process/Start"
OCTETS = {"Content-Type": "application/octet-stream"}


def dial(gateway, text):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    connection.sendall(text.encode())
    return connection


def head(box, line, **headers):
    headers.update(
        {"Host": "x", "E2b-Sandbox-Id": box["sandboxID"], "X-Access-Token": box["envdAccessToken"]}
    )
    return (
        f"{line} HTTP/1.1\r\n"
        + "".join(f"{k.replace('_', '-')}: {v}\r\n" for k, v in headers.items())
        + "\r\n"
    )


def shell(script, **fields):
    return {"process": {"cmd": "/bin/sh", "args": ["-c", script]}, **fields}


def test_heads_and_bodies_past_their_limits_are_refused(gateway):
    for size in 40_000, 100_000:
        assert dial(gateway, f"GET / HTTP/1.1\r\nA: {'x' * size}\r\n\r\n").recv(12) == b"HTTP/1.1 431"
    large = json.dumps({"templateID": "base", "envVars": {"A": "x" * (1 << 20)}}).encode()
    for body in large, iter([large]):
        assert gateway.api("POST", "/v2/sandboxes", body).status == 413
    promise = f"POST /sandboxes HTTP/1.1\r\nHost: x\r\nX-API-Key: {gateway.key}\r\n"
    assert dial(gateway, promise + "Content-Length: 9999999999\r\n\r\n").recv(12) == b"HTTP/1.1 413"
    both = 'Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n15\r\n{"templateID":"base"}\r\n0\r\n\r\n'
    assert dial(gateway, promise + both).recv(12) == b"HTTP/1.1 400"
    assert tool("sbx-ls") == ""


def test_a_message_is_limited_in_bytes_and_in_values(gateway):
    box = gateway.create()
    before = peak_mib(gateway)
    many = {"x": [{}] * 200_000}
    assert "10000 values" in gateway.api("POST", "/sandboxes", {"templateID": "base", **many}).json["message"]
    answer = gateway.envd(box, "POST", "/filesystem.Filesystem/MakeDir", {"path": "made", **many})
    assert "10000 values" in answer.json["message"]
    assert "10000 values" in gateway.stream(box, START, shell("touch ran", **many))[0]["error"]["message"]
    assert peak_mib(gateway) - before < 32
    assert "8 MiB" in gateway.stream(box, START, shell("touch ran", x="x" * (8 << 20)))[0]["error"]["message"]
    assert inside(box["sandboxID"], "ls ~") == "" and tool("sbx-ls", "-o", "id") == box["sandboxID"]


def test_a_slow_client_is_cut_off(gateway):
    slow = [dial(gateway, text) for text in ("", "GET /", "GET / HTTP/1.1\r\nA: ")]
    with pytest.raises(ConnectionError):
        eventually(lambda: not slow[2].send(b"x"))
    assert [each.recv(1) for each in slow[:2]] == [b"", b""]


def test_connections_are_limited_and_a_stranger_makes_way_for_a_key(serve):
    gateway = serve("--max-connections", "3")
    held = [gateway.connect() for _ in range(3)]

    def ask(connection, **headers):
        connection.request("GET", "/health", headers=headers)
        with connection.getresponse() as answer:
            answer.read()
            return answer.status

    key = {"X-API-Key": gateway.key}
    assert [ask(held[0], **key), ask(held[1], **key), ask(held[2])] == [204, 204, 401]
    newcomer = gateway.connect()
    eventually(lambda: ask(held[2]) in (401, 429) and ask(newcomer, **key) == 204)
    assert held[2].sock.recv(1) == b"" and [ask(each, **key) for each in held[:2]] == [204, 204]
    refused = gateway.api("POST", "/v2/sandboxes", {"templateID": "base"})
    assert refused.status == 503 and "3 connections" in refused.json["message"] and tool("sbx-ls") == ""
    newcomer.close()
    eventually(lambda: gateway.api("GET", "/health").status == 204)


def test_a_stranger_takes_no_place_and_wakes_nothing_past_the_limit(serve):
    box = serve().create(autoResume={"enabled": True})
    tool("sbx-ctl", "pause", box["sandboxID"])
    gateway = serve("--max-connections", "1")
    with dial(gateway, f"GET /health HTTP/1.1\r\nHost: x\r\nX-API-Key: {gateway.key}\r\n\r\n") as held:
        assert held.recv(12) == b"HTTP/1.1 204"
        assert gateway.request("GET", "/", headers={"Host": f"8000-{box['sandboxID']}.x"}).status == 503
        assert gateway.envd(box, "POST", "/files?path=f", b"x", OCTETS).status == 503
    assert state_of(box["sandboxID"]) == "paused"


def test_a_sandbox_that_is_paused_while_a_request_arrives_is_woken_for_it(gateway):
    body = json.dumps({"path": "made"})
    kind = {"Content_Type": "application/json", "Content_Length": len(body), "Expect": "100-continue"}
    for resumes, status, state in (True, b"200", "running"), (False, b"502", "paused"):
        box = gateway.create(autoResume={"enabled": resumes})
        with dial(gateway, head(box, "POST /filesystem.Filesystem/MakeDir", **kind)) as connection:
            assert connection.recv(99).startswith(b"HTTP/1.1 100")
            tool("sbx-ctl", "pause", box["sandboxID"])
            connection.sendall(body.encode())
            assert connection.recv(12) == b"HTTP/1.1 " + status
        assert state_of(box["sandboxID"]) == state


def test_sandboxes_are_limited(serve):
    gateway = serve("--max-sandboxes", "3")
    with ThreadPoolExecutor(8) as pool:
        answers = list(
            pool.map(lambda _: gateway.api("POST", "/v2/sandboxes", {"templateID": "base"}), range(8))
        )
    assert sorted(each.status for each in answers) == [201] * 3 + [429] * 5
    made = tool("sbx-ls", "-o", "id").split()
    assert len(made) == 3 and gateway.api("DELETE", f"/sandboxes/{made[0]}").status == 204
    assert gateway.api("POST", f"/sandboxes/{made[1]}/fork", {"count": 2}).status == 429
    gateway.create()


def test_a_stream_has_keepalives_tags_and_errors_in_its_last_frame(gateway):
    box = gateway.create()
    events = gateway.stream(box, START, shell("sleep 4"), **{"Keepalive-Ping-Interval": "1"})
    assert (
        {"event": {"keepalive": {}}} in events and events[-2]["event"]["end"]["exited"] and events[-1] == {}
    )
    assert (
        gateway.stream(box, "/process.Process/Connect", {"process": {"tag": "x"}})[0]["error"]["code"]
        == "not_found"
    )
    for sent in [], [shell("touch ran")] * 2, [shell("touch ran\0")], [{"process": {"args": []}}]:
        assert gateway.stream(box, START, *sent)[0]["error"]["code"] == "invalid_argument"
    assert gateway.envd(box, "POST", "/filesystem.Filesystem/Remove", {}).status == 400
    assert gateway.envd(box, "POST", "/init", {}).status == 404
    assert inside(box["sandboxID"], "ls ~") == ""


def test_streamed_input_arrives_while_its_request_is_open(gateway):
    box = gateway.create()
    kind = {"Content_Type": "application/connect+json"}
    start = envelope(shell("cat >got", tag="sink"))
    runner = dial(gateway, head(box, "POST " + START, **kind, Content_Length=len(start)))
    runner.sendall(start)
    assert runner.recv(12) == b"HTTP/1.1 200"

    def pieces():
        data = envelope({"start": {"process": {"tag": "sink"}}}) + envelope({"keepalive": {}})
        data += envelope({"data": {"input": {"stdin": base64.b64encode(b"early").decode()}}})
        yield from (data[at : at + 7] for at in range(0, len(data), 7))
        eventually(lambda: inside(box["sandboxID"], "cat ~/got; true") == "early")

    answer = gateway.envd(
        box, "POST", "/process.Process/StreamInput", pieces(), {"Content-Type": kind["Content_Type"]}
    )
    assert list(messages(answer.data)) == [{}, {}]


def test_a_failed_upload_leaves_the_old_file(gateway):
    box = gateway.create()
    assert gateway.envd(box, "POST", "/files?path=f", b"old", OCTETS).status == 200
    zipped = gzip.compress(random.Random(1).randbytes(200_000))
    part = b'--B\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + b"new" * 100_000
    for body, headers in [
        (zipped[:-1], {"Content-Encoding": "gzip"}),
        (zipped[:-8] + bytes(8), {"Content-Encoding": "gzip"}),
        (zipped, {"Content-Encoding": "br"}),
        (part, {"Content-Type": "multipart/form-data; boundary=B"}),
        (part + b"\r\n--B--more\r\n--B--", {"Content-Type": "multipart/form-data; boundary=B"}),
        (part, {"Content-Type": "multipart/form-data"}),
        (
            b"--B\r\nA: " + b"x" * 20_000 + part[3:] + b"\r\n--B--",
            {"Content-Type": "multipart/form-data; boundary=B"},
        ),
        (b"new", {"X-Metadata-Big": "x" * 5000}),
    ]:
        assert gateway.envd(box, "POST", "/files?path=f", body, {**OCTETS, **headers}).status == 400, headers
    with dial(gateway, head(box, "POST /files?path=f", Content_Length=100) + "new"):
        eventually(lambda: "draft" in inside(box["sandboxID"], "ls -A ~"))
    eventually(lambda: inside(box["sandboxID"], "ls -A ~; cat ~/f") == "f\nold")


def test_an_upload_of_too_many_names_says_how_many_are_written(gateway):
    box, folder = gateway.create(), "/".join(["d" * 250] * 15)
    part = '--B\r\nContent-Disposition: form-data; name="file"; filename="%s/%d"\r\n\r\n\r\n'
    body = "".join(part % (folder, n) for n in range(2500)) + "--B--"
    answer = gateway.envd(box, "POST", "/files", body, {"Content-Type": "multipart/form-data; boundary=B"})
    written = int(inside(box["sandboxID"], f"ls ~/{folder} | wc -l"))
    assert answer.status == 400 and written < 2500 and f"the first {written} are" in answer.json["message"]


def test_a_full_disk_is_507(serve):
    gateway = serve("--disk", "16M")
    box = gateway.create()
    answer = gateway.envd(box, "POST", "/files?path=f", bytes(64 << 20), OCTETS)
    assert answer.status == 507 and "No space" in answer.json["message"]
    assert inside(box["sandboxID"], "ls -A ~") == ""


def test_multipart_bodies_arrive_whole_however_they_are_cut(gateway):
    box, chance = gateway.create(), random.Random(7)
    bits = [b"\r", b"\n", b"\r\n", b"--", b"\r\n--", b"\r\n--Boundar", b"\0", b"x" * 999, b"y" * 65_500]
    for _ in range(60):
        files = {f"f{n}": b"".join(chance.choices(bits, k=chance.choice([0, 1, 4, 12]))) for n in range(3)}
        start = b'--Boundary\r\nContent-Disposition: form-data; name="file"; filename="%s"\r\n\r\n'
        body = (
            b"".join(start % name.encode() + data + b"\r\n" for name, data in files.items())
            + b"--Boundary--\r\n"
        )
        headers = {"Content-Type": "multipart/form-data; boundary=Boundary"}
        if chance.random() < 0.3:
            body, headers["Content-Encoding"] = gzip.compress(body[:9]) + gzip.compress(body[9:]), "gzip"
        cuts = sorted(
            {0, len(body), *(chance.randrange(len(body)) for _ in range(chance.choice([0, 9, 200])))}
        )
        answer = gateway.envd(box, "POST", "/files", (body[a:b] for a, b in zip(cuts, cuts[1:])), headers)
        assert answer.status == 200, answer.json
        assert [each["name"] for each in answer.json] == list(files)
        assert {name: gateway.envd(box, "GET", f"/files?path={name}").data for name in files} == files


def test_bodies_stream_and_a_slow_reader_loses_no_output(gateway):
    box, size = gateway.create(), 128 << 20
    start_app(box["sandboxID"])
    gateway.envd(box, "POST", "/files?path=small", b"x", OCTETS)
    before = peak_mib(gateway)
    gateway.envd(
        box, "POST", "/files?path=f", gzip.compress(bytes(size), 1), {**OCTETS, "Content-Encoding": "gzip"}
    )
    data = gateway.envd(box, "GET", "/files?path=f").data
    assert len(data) == size
    assert gateway.request("POST", "/", data, {"Host": f"8000-{box['sandboxID']}.x"}).data == data

    start = envelope(shell("seq 3000000"))
    reader = dial(
        gateway,
        head(box, "POST " + START, Content_Type="application/connect+json", Content_Length=len(start)),
    )
    reader.sendall(start)
    eventually(lambda: "pipe_write" in inside(box["sandboxID"], "cat /proc/[0-9]*/wchan; true"))
    answer = http.client.HTTPResponse(reader)
    answer.begin()
    events = [each["event"] for each in messages(answer.read()) if each]
    output = b"".join(base64.b64decode(each["data"]["stdout"]) for each in events if "data" in each)
    assert output == b"".join(b"%d\n" % (n + 1) for n in range(3_000_000))
    assert peak_mib(gateway) - before < 64


def test_a_port_is_reached_by_host_or_headers(gateway):
    box = gateway.create(network={"maskRequestHost": "app.test:${PORT}"})
    start_app(box["sandboxID"])
    host = {"Host": f"8000-{box['sandboxID']}.{box['domain']}"}
    routed = {"E2b-Sandbox-Id": box["sandboxID"], "E2b-Sandbox-Port": "8000"}
    for headers in host, routed, {**host, "E2b-Sandbox-Id": "other", "E2b-Sandbox-Port": "49983"}:
        assert (
            gateway.request("GET", "/a%2Fb?x=1&x=%ff", headers=headers).data
            == b"GET /a%2Fb?x=1&x=%ff HTTP/1.1"
        )
    assert gateway.request("POST", "/", iter([b"in ", b"chunks"]), host).data == b"in chunks"
    assert gateway.request("HEAD", "/", headers=host).headers["Content-Length"] == "15"
    assert inside(box["sandboxID"], "grep -i '^host\\|e2b' ~/heard | sort -u") == "Host: app.test:8000"
    closed = gateway.request("GET", "/", headers={**routed, "E2b-Sandbox-Port": "9"})
    assert (closed.status, closed.json["port"]) == (502, 9) and "port is not open" in closed.json["message"]
    gateway.api("DELETE", f"/sandboxes/{box['sandboxID']}")
    assert gateway.request("GET", "/", headers=host).json["message"] == "The sandbox was not found"


def test_an_answer_that_starts_during_the_request_is_whole_or_refused(gateway):
    box = gateway.create()
    start_app(box["sandboxID"])
    host, body = {"Host": f"8000-{box['sandboxID']}.x"}, random.Random(2).randbytes(12 << 20)
    assert gateway.request("POST", "/early/1000000", body, host).data == bytes(1_000_000) + body
    refused = gateway.request("POST", "/early/30000000", body, host)
    assert refused.status == 502 and "before it had read" in refused.json["message"]


def test_an_application_cannot_break_the_framing_of_a_connection(gateway):
    box = gateway.create()
    start_app(box["sandboxID"])
    connection = gateway.connect()

    def get(path, **headers):
        connection.request("GET", path, headers={"Host": f"8000-{box['sandboxID']}.x", **headers})
        answer = connection.getresponse()
        return answer.status, answer.read(), answer.headers

    assert [get(path)[:2] for path in ("/two", "/chunked", "/interim", "/same")] == [
        (200, b"abc"),
        (200, b"abc"),
        (418, b"abc"),
        (304, b""),
    ]
    _, body, headers = get("/closed")
    assert (body, headers.get_all("Set-Cookie"), headers["X-Accel-Redirect"]) == (
        b"abc",
        ["a=1", "b=2"],
        None,
    )
    assert [get(path, Upgrade="h2c")[0] for path in ("/garbage", "/switch", "/endless")] == [502] * 3
    with pytest.raises(http.client.IncompleteRead):
        get("/short")
