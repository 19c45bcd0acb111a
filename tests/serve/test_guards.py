"""Who may do what. Each refusal is shown to have had no effect."""

import json
import os
import socket
import ssl
import stat
import urllib.parse

import e2b
import pytest
from e2b.connection_config import ConnectionConfig
from gateway import eventually, inside, make_certificate, start_app, state_of, tool
from packaging.version import Version

PRIVATE = {"allowPublicTraffic": False}


def client_with(box, token):
    """The real client, holding a token of our choice."""
    headers = {"E2b-Sandbox-Id": box["sandboxID"], "E2b-Sandbox-Port": "49983"}
    headers.update({"X-Access-Token": token} if token is not None else {})
    return e2b.Sandbox(
        sandbox_id=box["sandboxID"],
        sandbox_domain=box["domain"],
        envd_version=Version(box["envdVersion"]),
        envd_access_token=token,
        traffic_access_token=None,
        connection_config=ConnectionConfig(extra_sandbox_headers=headers),
    )


def to_port(gateway, box, path="/", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return gateway.request("GET", path, headers={"Host": f"8000-{box['sandboxID']}.localhost", **headers})


def refusal(*options):
    """The bound ends a gateway that starts after all."""
    return tool("timeout", "20", "sbx-serve", *options, check=False)


def test_the_api_key_is_made_once_and_kept_private(serve, tmp_path):
    first = serve()
    assert first.key.startswith("e2b_") and int(first.key[4:], 16) and serve().key == first.key
    assert stat.S_IMODE(os.stat(first.ready["api_key_file"]).st_mode) == 0o600

    own = tmp_path / "key"
    own.write_bytes(b"\xef\xbb\xbfe2b_" + b"a" * 40 + b"\r\n")
    own.chmod(0o644)
    assert "mode 600" in refusal("--api-key-file", own).stderr
    own.chmod(0o600)
    other = serve("--api-key-file", own)
    assert other.api("GET", "/health").status == 204
    assert other.api("GET", "/health", **{"X-API-Key": first.key}).status == 401
    for weak in "", "e2b_1234", "password" * 8:
        own.write_text(weak)
        assert "hex digits" in refusal("--api-key-file", own).stderr
        assert own.read_text() == weak


def test_beyond_loopback_it_needs_tls_or_a_proxy(serve, tmp_path):
    for address in "0.0.0.0:0", "10.77.0.1:0", "[::]:0":
        refused = refusal("--listen", address)
        assert (refused.returncode, refused.stdout) == (2, "") and "--tls-cert" in refused.stderr
    assert serve("--listen", "10.77.0.1:0", "--behind-tls-proxy").url.startswith("http://10.77.0.1:")

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make_certificate(key, certificate, "IP:10.77.0.1")
    assert "matching pair" in refusal("--tls-cert", key, "--tls-key", key).stderr
    secure = serve("--listen", "10.77.0.1:0", "--tls-cert", certificate, "--tls-key", key)
    request = f"GET /health HTTP/1.1\r\nHost: x\r\nX-API-Key: {secure.key}\r\n\r\n".encode()
    context = ssl.create_default_context(cafile=certificate)
    with context.wrap_socket(
        socket.create_connection(("10.77.0.1", secure.port)), server_hostname="10.77.0.1"
    ) as s:
        s.sendall(request)
        assert s.recv(99).startswith(b"HTTP/1.1 204")
    plain = tool(
        "curl", "-s", "-H", f"X-API-Key: {secure.key}", f"http://10.77.0.1:{secure.port}/health", check=False
    )
    assert plain.returncode != 0


def test_the_control_plane_and_metrics_take_only_the_api_key(gateway):
    box = gateway.create(network=PRIVATE)
    path = f"/sandboxes/{box['sandboxID']}"
    for wrong in "", "e2b_" + "0" * 64, gateway.key[:-1], box["envdAccessToken"], box["trafficAccessToken"]:
        headers = dict.fromkeys(["X-API-Key", "X-Access-Token"], wrong) if wrong else {}
        for call in (
            ["DELETE", path],
            ["GET", "/metrics"],
            ["GET", path + "/metrics"],
            ["GET", "/v2/sandboxes"],
        ):
            assert gateway.request(*call, headers=headers).json["code"] == 401
    with pytest.raises(e2b.AuthenticationException):
        e2b.Sandbox.create(api_key="e2b_" + "0" * 40)
    assert tool("sbx-ls", "-o", "id") == box["sandboxID"]
    scraped = gateway.request("GET", "/metrics", headers={"Authorization": f"Bearer {gateway.key}"})
    assert box["sandboxID"].encode() in scraped.data
    assert box["envdAccessToken"].encode() not in gateway.api("GET", "/v2/sandboxes").data


def test_only_its_own_token_enters_or_wakes_a_sandbox(gateway):
    box = gateway.create(network=PRIVATE, autoPause=True, autoResume={"enabled": True})
    wrong = [None, "0" * 64, gateway.create()["envdAccessToken"], box["trafficAccessToken"], gateway.key]
    for state in "running", "paused":
        if state == "paused":
            tool("sbx-ctl", "pause", box["sandboxID"])
        for token in wrong:
            client = client_with(box, token)
            for call in (
                client.commands.run,
                client.files.make_dir,
                lambda path, c=client: c.files.write(path, "x"),
            ):
                with pytest.raises(e2b.AuthenticationException):
                    call(">got-in")
            assert client.is_running() == (state == "running")
        assert state_of(box["sandboxID"]) == state
    assert client_with(box, box["envdAccessToken"]).commands.run("ls").stdout == ""


def test_each_way_to_a_sandbox_gives_its_one_token_and_each_fork_has_another(gateway):
    for box in gateway.create(), gateway.create("/sandboxes", secure=True):
        path, token = f"/sandboxes/{box['sandboxID']}", box["envdAccessToken"]
        assert token == tool("sbx-token", "derive", box["sandboxID"], "-o", "token")
        for call in ["GET", path], ["POST", path + "/connect"], ["POST", "/v2" + path + "/connect"]:
            assert gateway.api(*call).json["envdAccessToken"] == token
        children = [each["sandbox"] for each in gateway.api("POST", path + "/fork", {"count": 2}).json]
        assert len({token, *(each["envdAccessToken"] for each in children)}) == 3
        assert client_with(children[0], children[0]["envdAccessToken"]).files.exists("/etc")
        for other in token, children[1]["envdAccessToken"]:
            with pytest.raises(e2b.AuthenticationException):
                client_with(children[0], other).files.exists("/etc")


def opens_only_by_token(box):
    with pytest.raises(e2b.AuthenticationException):
        client_with(box, None).commands.run("touch /tmp/ran", user="root")
    with pytest.raises(e2b.AuthenticationException):
        client_with(box, None).files.write("/tmp/written", "x")
    return client_with(box, box["envdAccessToken"]).commands.run("ls /tmp").stdout == ""


def test_an_id_alone_opens_no_sandbox_whatever_secure_says(gateway):
    for route in "/sandboxes", "/v2/sandboxes":
        for options in {}, {"secure": False}, {"secure": None}:
            assert opens_only_by_token(gateway.create(route, **options))
    box = gateway.create("/sandboxes", network=PRIVATE)
    assert opens_only_by_token(box) and to_port(gateway, box).status == 403


def test_a_sandbox_that_was_stored_as_tokenless_resumes_secured_and_so_do_its_forks(gateway):
    box = gateway.create("/sandboxes", autoResume={"enabled": True})
    path = f"/sandboxes/{box['sandboxID']}"
    assert gateway.api("POST", path + "/pause").status == 204
    with open(f"{os.environ['SBX_HOME']}{path}/record.json", "r+") as file:
        record = json.load(file)
        record["gateway"]["tokenless"] = True
        file.seek(0)
        json.dump(record, file)
    with pytest.raises(e2b.AuthenticationException):
        client_with(box, None).commands.run("true")
    assert state_of(box["sandboxID"]) == "paused"
    assert opens_only_by_token(gateway.api("POST", path + "/connect").json)
    assert opens_only_by_token(gateway.api("POST", path + "/fork").json[0]["sandbox"])


def test_what_the_tools_make_of_a_sandbox_needs_both_tokens(gateway):
    box = gateway.create("/sandboxes")
    gateway.api("POST", f"/sandboxes/{box['sandboxID']}/snapshots", {"name": "open"})
    by_tools = [
        tool("sbx-boot", "--from", "open", "-o", "id"),
        tool("sbx-fork", "-s", box["sandboxID"], "-o", "id"),
    ]
    assert gateway.api("PUT", f"/sandboxes/{by_tools[0]}/network", {}).status == 204
    for each in *by_tools, gateway.create(templateID="open")["sandboxID"]:
        with pytest.raises(e2b.AuthenticationException):
            client_with({**box, "sandboxID": each}, None).files.write("/tmp/got-in", "x")
        assert inside(each, "ls /tmp") == ""
    assert [to_port(gateway, {"sandboxID": each}).status for each in by_tools] == [403, 403]


def test_a_signature_is_for_one_file_one_operation_one_user_and_a_time(gateway):
    box = e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    box.files.write_files([{"path": "a", "data": "shared"}, {"path": "b", "data": "secret"}])
    good = box.download_url("a", use_signature_expiration=600).removeprefix(gateway.url)
    query = dict(urllib.parse.parse_qsl(good.split("?")[1]))
    changes = [{"path": "b"}, {"username": "root"}, {"signature_expiration": 2**40}, {"signature": "v1_"}]
    forged = ["/files?" + urllib.parse.urlencode({**query, **change}) for change in changes]
    expired = box.download_url("a", use_signature_expiration=-5).removeprefix(gateway.url)
    box.pause()
    for headers in {}, {"Host": box.get_host(49983)}:
        for path in *forged, "/files?path=b", good + "&path=b":
            assert gateway.request("GET", path, headers=headers).status in (400, 401)
        assert gateway.request("POST", good, b"replaced", headers).status == 401
        assert gateway.request("GET", good, headers={**headers, "X-Access-Token": "wrong"}).status == 401
        assert (
            gateway.request("GET", expired, headers=headers).json["message"] == "signature is already expired"
        )
    stat_call = "/filesystem.Filesystem/Stat?" + good.split("?")[1]
    assert gateway.request("POST", stat_call, {"path": "b"}, {"Host": box.get_host(49983)}).status == 401
    assert gateway.request("GET", good, headers={"Host": e2b.Sandbox.create().get_host(49983)}).status == 401
    assert state_of(box.sandbox_id) == "paused"
    assert gateway.request("GET", good).data == b"shared"


def test_a_private_port_takes_only_the_traffic_token_also_to_wake(gateway):
    box, sibling = (gateway.create(network=PRIVATE, autoResume={"enabled": True}) for _ in range(2))
    start_app(box["sandboxID"])
    tool("sbx-ctl", "pause", box["sandboxID"])
    assert to_port(gateway, box, X_Access_Token=box["envdAccessToken"], X_API_Key=gateway.key).status == 403
    for wrong in box["envdAccessToken"], gateway.key, sibling["trafficAccessToken"]:
        assert to_port(gateway, box, e2b_traffic_access_token=wrong).status == 403
    assert state_of(box["sandboxID"]) == "paused"
    assert to_port(gateway, box, "/right", e2b_traffic_access_token=box["trafficAccessToken"]).status == 200
    assert inside(box["sandboxID"], "grep ^GET ~/heard") == "GET /right HTTP/1.1"


def test_no_credential_reaches_an_application_or_the_log(gateway, other_key):
    box = gateway.create(network=PRIVATE)
    start_app(box["sandboxID"])
    sibling = gateway.create(network=PRIVATE)
    secrets = [gateway.key, box["envdAccessToken"], box["trafficAccessToken"], sibling["envdAccessToken"]]
    secrets += [other_key, sibling["trafficAccessToken"]]
    sent = {"x_api_key": secrets[0], "X_ACCESS_TOKEN": secrets[3], "E2B_Traffic_Access_Token": secrets[2]}
    sent.update(X_API_Key=other_key, X_Team="key=" + other_key, x_access_token=secrets[5])
    sent.update(Authorization="Bearer " + secrets[0], Cookie="t=" + secrets[1], X_Other="passes")
    assert to_port(gateway, box, **sent).status == 200
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Key": "a" * 22 + "=="}
    assert to_port(gateway, box, "/socket", **sent, **upgrade).status == 101
    assert to_port(gateway, box, "/?t=" + secrets[1], **sent).status == 400
    assert to_port(gateway, box, "/?k=" + other_key, **sent).status == 400
    for secret in secrets:
        gateway.api("GET", f"/sandboxes/{secret}?key={secret}")
        gateway.request("GET", f"/{secret}", headers={"E2b-Sandbox-Id": secret, "User-Agent": secret})

    heard = inside(box["sandboxID"], "cat ~/heard")
    assert heard.count("passes") == 2 and "e2b-traffic" not in heard.lower()
    eventually(lambda: len(gateway.log.read_text().splitlines()) == 18)
    assert not [secret for secret in secrets if secret in heard + gateway.log.read_text()]
    entries = [json.loads(line) for line in gateway.log.read_text().splitlines()]
    assert {"route": "port", "id": box["sandboxID"], "port": 8000, "status": 200}.items() <= entries[
        2
    ].items()


def test_a_volumes_token_does_not_reach_an_application(gateway):
    box, volume = gateway.create(), gateway.api("POST", "/volumes", {"name": "withheld"}).json
    start_app(box["sandboxID"])
    for token in volume["token"], "a" * 64:
        assert to_port(gateway, box, Authorization="Bearer " + token).status == 200
    gateway.api("DELETE", f"/volumes/{volume['volumeID']}")
    assert inside(box["sandboxID"], "grep ^Authorization ~/heard") == "Authorization: Bearer " + "a" * 64


def exhaust(call):
    """Repeats a call until it is refused for its rate, and returns the statuses before that."""
    statuses = []
    while (answer := call()).status != 429:
        statuses.append(answer.status)
        assert len(statuses) < 5000
    assert answer.headers["Retry-After"] == "1"
    return set(statuses)


def test_failures_are_limited_for_each_peer_and_a_right_secret_always_gets_in(gateway):
    box = e2b.Sandbox.create()
    box.files.write("f", "x")
    signed = box.download_url("f").removeprefix(gateway.url)

    def ask(key, source="127.0.0.2"):
        headers = {"X-API-Key": key, "X-Forwarded-For": socket.inet_ntoa(os.urandom(4))}
        return gateway.request("GET", "/health", headers=headers, source=source)

    assert exhaust(lambda: ask("stale")) == {401}
    assert ask("stale", "127.0.0.4").status == 401
    assert exhaust(lambda: gateway.request("GET", signed + "x", source="127.0.0.3")) == {401}
    for _ in range(30):
        assert ask("stale").status in (401, 429) and ask(gateway.key).status == 204
        assert gateway.request("GET", signed + "x", source="127.0.0.3").status in (401, 429)
        assert gateway.request("GET", signed, source="127.0.0.3").data == b"x"


def test_failures_with_one_kind_of_secret_do_not_lock_out_the_others(gateway):
    box = gateway.create(network=PRIVATE)
    for fail in (
        lambda: to_port(gateway, box),
        lambda: to_port(gateway, box, e2b_traffic_access_token="stale"),
        lambda: gateway.request("GET", "/files?path=f&signature=stale"),
        lambda: gateway.envd({**box, "envdAccessToken": "stale"}, "POST", "/process.Process/List", {}),
    ):
        assert exhaust(fail) <= {401, 403}
        for _ in range(10):
            fail()
            assert gateway.api("GET", "/health").status == 204
            assert gateway.envd(box, "POST", "/process.Process/List", {}).status == 200


def test_behind_a_proxy_the_peer_is_the_one_that_it_names(serve):
    gateway = serve("--behind-tls-proxy")

    def guess():
        return gateway.request(
            "GET", "/", headers={"X-Forwarded-For": f"{socket.inet_ntoa(os.urandom(4))}, 192.0.2.1"}
        )

    assert exhaust(guess) == {401}
    other = {"X-Forwarded-For": "192.0.2.1, 192.0.2.2"}
    assert {gateway.request("GET", "/", headers=other).status for _ in range(50)} == {401}
