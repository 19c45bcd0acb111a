"""Secrets, rules for headers, and a client's proxies."""

import socket
import socketserver
import threading

import e2b
import pytest
from gateway import eventually, make_certificate, tool

OPEN = ("--dns", "127.0.0.1:5353", "--allow-private", "10.77.0.0/24")


@pytest.fixture
def secure(serve, internet):
    make_certificate(internet / "site.key", internet / "site.pem", "DNS:pkg.test,DNS:files.pkg.test")
    yield serve(*OPEN, "--ca", internet / "site.pem")
    for each in e2b.Secret.list().next_items():
        e2b.Secret.destroy(each.secret_id)


def rules(**hosts):
    names = {"pkg": "pkg.test", "files": "files.pkg.test", "below": "*.pkg.test"}
    return {names[key]: [{"transform": {"headers": headers}}] for key, headers in hosts.items()}


def arrives(box, internet, url="https://pkg.test/", options=""):
    """The Authorization that the site gets."""
    (internet / "credentials").write_text("")
    assert box.commands.run(f"curl -ksSm 20 {options} {url}").stdout.startswith("site")
    return (internet / "credentials").read_text().strip().partition(" ")[2]


def test_secrets_are_kept_by_name_and_version_for_one_team(secure, other_key):
    made = e2b.Secret.create("Api-Key", "first-value", {"k": "v"})
    assert (made.name, made.version, made.placeholder) == ("api-key", 1, "${e2b.secrets.api-key}")
    changed = e2b.Secret.update("API-key", "second-value")
    assert (changed.secret_id, changed.version, changed.metadata) == (made.secret_id, 2, {"k": "v"})
    e2b.Secret.create("b", "third-value")
    pages = e2b.Secret.list(limit=1)
    assert [pages.next_items()[0].name, pages.next_items()[0].name, pages.has_next] == ["api-key", "b", False]
    for path in ("/secrets", f"/secrets/{made.secret_id}"):
        assert b"-value" not in secure.api("GET", path).data
    for body, status in [
        ({"name": "b", "value": "x"}, 409),
        ({"name": "sec_c", "value": "x"}, 400),
        ({"name": "v2.c", "value": "x"}, 400),
        ({"name": "c", "value": "x\r\nY: z"}, 400),
        ({"name": "c"}, 400),
        ({"name": "c", "value": "x", "metadata": {"k": "v" * 1025}}, 400),
    ]:
        assert secure.api("POST", "/secrets", body).status == status, body

    assert e2b.Secret.list(api_key=other_key).next_items() == []
    for name in ("api-key", made.secret_id):
        assert not e2b.Secret.exists(name, api_key=other_key)
        assert not e2b.Secret.destroy(name, api_key=other_key)
        with pytest.raises(e2b.SecretNotFoundException):
            e2b.Secret.update(name, "theirs", api_key=other_key)
    assert [(each.name, each.version) for each in e2b.Secret.list().next_items()] == [
        ("api-key", 2),
        ("b", 1),
    ]


def test_each_version_of_a_secret_reaches_the_site_and_never_the_sandbox(secure, internet, home, other_key):
    e2b.Secret.create("token", "lily-first")
    network = {"rules": rules(pkg={"Authorization": "Bearer " + e2b.Secret.fill("Token")})}
    box, theirs = e2b.Sandbox.create(network=network), e2b.Sandbox.create(network=network, api_key=other_key)
    assert arrives(box, internet, options="-H 'Authorization: its own'") == "Bearer lily-first"
    assert (
        arrives(box, internet, "http://pkg.test/") == arrives(box, internet, "https://files.pkg.test/") == ""
    )
    seen = box.commands.run("env; curl -s https://pkg.test/fields").stdout
    assert "Bearer ****" in seen and "lily" not in seen and "sbx_secret" not in seen
    assert box.get_info().network["rules"] == rules(pkg={"Authorization": "Bearer ${e2b.secrets.token}"})

    [child] = box.fork()
    child.pause(keep_memory=False)
    e2b.Secret.update("token", "lily-second")
    assert arrives(box, internet) == arrives(child.connect(), internet) == "Bearer lily-second"
    assert arrives(theirs, internet) == ""
    [stored] = tool(
        "grep", "-rlD", "skip", "--include=*.json*", "--include=????????????????????*", "lily-", home
    ).splitlines()
    assert "/teams/default/secrets/" in stored and tool("stat", "-c", "%a", stored) == "600"
    assert "lily" not in tool("sbx-ls") + tool("sbx-log") + tool("ps", "-eo", "args") + secure.log.read_text()

    e2b.Secret.destroy("token")
    assert arrives(box, internet) == arrives(child, internet) == ""
    e2b.Secret.create("token", "lily-third")
    assert arrives(box, internet) == "Bearer lily-third"
    box.update_network({})
    assert arrives(box, internet) == "" and "rules" not in box.get_info().network


def test_a_request_under_way_outlasts_a_new_version_but_not_its_rule(secure, internet):
    e2b.Secret.create("token", "lily-first")
    box = e2b.Sandbox.create(network={"rules": rules(pkg={"Authorization": e2b.Secret.fill("token")})})

    def answer_despite(change):
        (internet / "credentials").write_text("")
        command = "(cat; echo whole) | curl -ksm 60 -X POST -T - -H Expect: https://pkg.test/ || true"
        upload = box.commands.run(command, background=True, stdin=True)
        eventually(lambda: "lily" in (internet / "credentials").read_text())
        change()
        upload.close_stdin()
        return upload.wait().stdout

    assert answer_despite(lambda: e2b.Secret.update("token", "lily-second")) == "whole\n"
    assert answer_despite(lambda: box.update_network({})) == ""


def test_the_log_names_a_secret_that_is_missing(secure, internet):
    box = e2b.Sandbox.create(network={"rules": rules(pkg={"Authorization": e2b.Secret.fill("typo")})})
    assert arrives(box, internet) == ""
    eventually(
        lambda: '"missing_secrets":["e2b.secrets.typo"]' in tool("sbx-egress", "log", "-s", box.sandbox_id)
    )


def test_a_public_port_is_no_way_into_the_sandboxs_network(serve, internet):
    gateway = serve(*OPEN)
    name = gateway.create()["sandboxID"]
    for port in "15080", "15081":
        headers = {"Host": "pkg.test", "E2b-Sandbox-Id": name, "E2b-Sandbox-Port": port}
        answer = gateway.request("GET", "/", headers=headers)
        assert answer.status in (400, 403)
    assert not (internet / "requests").exists()


def test_only_the_closest_rule_applies_and_it_opens_no_host(secure, internet):
    wide, url = {"Authorization": "plain-text"}, "https://files.pkg.test/"
    box = e2b.Sandbox.create(network={"rules": rules(below=wide)})
    assert (arrives(box, internet, url), arrives(box, internet)) == ("plain-text", "")
    assert "plain-text" not in tool("sbx-ls") + tool("sbx-egress", "show", "-s", box.sandbox_id)
    for exact in ({"X-Other": "1"}, {}):
        box.update_network({"rules": rules(below=wide, files=exact)})
        assert arrives(box, internet, url) == ""

    text = "Bearer " + e2b.Secret.fill(
        e2b.Secret.create("random", "lily-random", randomized_placeholder=True)
    )
    given = rules(pkg={"Authorization": text}, files={"Authorization": e2b.Secret.fill("random")})
    box.update_network({"rules": given})
    assert arrives(box, internet, options=f"-H 'Authorization: {text}'") == "Bearer lily-random"
    assert arrives(box, internet, options="-H 'Authorization: Bearer guess'") == ""
    assert arrives(box, internet) == arrives(box, internet, url) == ""
    assert box.get_info().network["rules"]["pkg.test"] == []

    box.update_network({"rules": given, "deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["files.pkg.test"]})
    (internet / "requests").write_text("")
    assert box.commands.run("curl -ksm 20 https://pkg.test/ || echo refused").stdout == "refused\n"
    assert (internet / "requests").read_text() == ""
    for headers in ({"A": "b\r\nC: d"}, {"Host": "a"}, {"A b": "c"}, {"A": "${e2b.identity.tokens.a}"}):
        answer = secure.api("PUT", f"/sandboxes/{box.sandbox_id}/network", {"rules": rules(pkg=headers)})
        assert answer.status == 400 and "rules" in answer.json["message"]


class Socks(socketserver.StreamRequestHandler):
    """Wants a password, and answers a byte at a time."""

    def say(self, data):
        for byte in data:
            self.request.sendall(bytes([byte]))

    def counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def handle(self):
        self.server.heard.append("hello")
        assert self.rfile.read(1) == b"\5" and b"\2" in self.counted()
        self.say(b"\5\2")
        if (self.rfile.read(1), self.counted(), self.counted()) != (b"\1", b"me", b"p:@ss lily"):
            return self.say(b"\1\1")
        self.say(b"\1\0")
        request = self.rfile.read(10)
        address = socket.inet_ntoa(request[4:8]), int.from_bytes(request[8:])
        self.server.heard.append(address)
        self.say(b"\5\0\0\3\4name\0\0")
        with socket.create_connection(address) as site:
            site.sendall(self.request.recv(65536))
            site.shutdown(socket.SHUT_WR)
            while data := site.recv(65536):
                self.request.sendall(data)


@pytest.fixture
def socks():
    with socketserver.ThreadingTCPServer(("10.77.0.2", 0), Socks) as server:
        server.heard, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def fetch(box, host="pkg.test"):
    return box.commands.run(f"curl -sm 20 http://{host}/ || true").stdout


def test_connections_go_through_a_clients_socks_proxy(serve, internet, socks):
    gateway = serve(*OPEN)
    proxy = {"address": f"files.pkg.test:{socks.port}", "username": "me", "password": "p:@ss lily"}
    box = e2b.Sandbox.create(network={"egress_proxy": proxy})
    assert fetch(box) == "site 10.77.0.1\n"
    assert "private" in fetch(box, "inside.test") and socks.heard == ["hello", ("10.77.0.1", 80)]
    detail = gateway.api("GET", f"/sandboxes/{box.sandbox_id}").json
    assert detail["network"]["egressProxy"] == {"address": proxy["address"], "username": "me"}
    status = tool("sbx-egress", "show", "-s", box.sandbox_id)
    assert "lily" not in tool("sbx-ls") + status and "%6C" not in status

    box.update_network({"egress_proxy": {**proxy, "password": "wrong"}})
    (internet / "requests").write_text("")
    assert "refused the login" in fetch(box) and (internet / "requests").read_text() == ""
    box.update_network({})
    assert fetch(box) == "site 10.77.0.1\n" and len(socks.heard) == 3


def test_a_clients_proxy_is_judged_like_any_other_host(serve, internet, socks):
    gateway = serve(*OPEN, "--deny", "10.77.0.2", "--deny", "denied.test")
    box = e2b.Sandbox.create()
    for host in ("10.77.0.2", "denied.test", "127.0.0.1", "localhost", "host.sbx.internal", "10.88.0.1"):
        answer = gateway.api(
            "PUT", f"/sandboxes/{box.sandbox_id}/network", {"egressProxy": {"address": f"{host}:80"}}
        )
        assert answer.status == 400 and "private or denied" in answer.json["message"], host
    for address in (f"files.pkg.test:{socks.port}", "inside.test:80"):
        box.update_network({"egress_proxy": {"address": address}})
        assert "denies the SOCKS proxy" in fetch(box)
    assert socks.heard == [] and not (internet / "canary").exists() and not (internet / "requests").exists()

    serve(*OPEN, "--upstream", "http://10.77.0.1:80")
    with pytest.raises(e2b.SandboxException, match="proxy of its own"):
        e2b.Sandbox.create(network={"egress_proxy": {"address": "pkg.test:1080"}})


def test_a_clients_own_proxy_variables_are_kept_in_both_spellings(serve, internet):
    serve(*OPEN)
    own, show = "http://10.77.0.2:80", "echo $HTTPS_PROXY,$https_proxy,$http_proxy"
    box = e2b.Sandbox.create(envs={"HTTPS_PROXY": own})
    for each in (box, *box.fork()):
        assert each.commands.run(show).stdout == f"{own},,http://127.0.0.1:15080\n"
    assert box.commands.run(show, envs={"HTTP_PROXY": own}).stdout == f"{own},,\n"
    box.commands.run("curl -sm 20 https://pkg.test/ || true")
    assert "CONNECT pkg.test:443" in (internet / "requests").read_text()
    box.commands.run("curl -sm 20 https://pkg.test/ || true", envs={"HTTPS_PROXY": "http://10.88.0.1:80"})
    assert not (internet / "canary").exists()
