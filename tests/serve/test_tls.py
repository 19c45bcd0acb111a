"""--local-tls, and the lines that a client exports."""

import json
import os
import ssl
import stat
import subprocess
import sys
from pathlib import Path

import certifi
import pytest
from gateway import eventually, make_certificate, tool

PYTHON = """
from e2b import Sandbox
with Sandbox.create() as box:
    box.files.write("a", "42")
    print(box.commands.run("cat a").stdout, box.download_url("a").split("/")[2].replace(box.sandbox_id, "ID"))
"""
JAVASCRIPT = """
const { Sandbox } = require(process.env.SBX_TEST_SDK + '/node_modules/e2b-2.62');
Sandbox.create().then(async box => {
  await box.files.write('a', '42');
  const url = new URL(await box.downloadUrl('a'));
  await box.commands.run('test -s a');
  console.log(await (await fetch(url)).text(), url.host.replace(box.sandboxId, 'ID'));
  await box.kill();
});
"""
# The wall clock, ahead by as many days as a file has bytes.
CLOCK = """
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
time_t time(time_t *out) {
    struct timespec now;
    struct stat days;
    clock_gettime(CLOCK_REALTIME, &now);
    now.tv_sec += stat(getenv("DAYS"), &days) == 0 ? days.st_size * 86400 : 0;
    return out != NULL ? *out = now.tv_sec : now.tv_sec;
}
"""


def as_client(gateway, *argv):
    """In a shell that knows only the printed lines."""
    clean = ["env", "-i", *(f"{name}={os.environ[name]}" for name in ("PATH", "PYTHONPATH", "SBX_TEST_SDK"))]
    return tool(*clean, "sh", "-euc", gateway.ready["exports"] + '\nexec "$@"', "sh", *argv)


def presented(gateway):
    return ssl.get_server_certificate(("127.0.0.1", gateway.port))


@pytest.mark.parametrize(
    "argv", [(sys.executable, "-c", PYTHON), ("node", "-e", JAVASCRIPT)], ids=["py", "js"]
)
def test_the_printed_lines_are_all_that_an_sdk_needs(serve, argv):
    plain = serve()
    assert as_client(plain, *argv) == f"42 127.0.0.1:{plain.port}"
    secure = serve("--local-tls")
    assert "E2B_API_URL=" not in secure.ready["exports"] and secure.key not in secure.ready["exports"]
    assert as_client(secure, *argv) == f"42 49983-ID.sbx.localhost:{secure.port}"


def test_the_record_survives_echo_and_a_terminal_shows_its_lines(serve):
    for gateway in serve(), serve("--local-tls"):
        assert json.loads(tool("sh", "-c", 'echo "$1"', "sh", json.dumps(gateway.ready))) == gateway.ready
    screen, terminal = os.openpty()
    argv = ["sbx-serve", "--local-tls", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=terminal) as process:
        commands = json.loads(process.stdout.readline())["exports"].split("; ")
        process.kill()
    with open(screen) as shown, open(terminal):
        assert [shown.readline().strip() for _ in range(len(commands) + 1)][1:] == commands


def test_other_python_libraries_reach_a_sandbox_and_a_sitecustomize_still_runs(serve, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    monkeypatch.setenv("SBX_HOME", str(tmp_path / 'it\'s a "home"'))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{os.environ['PYTHONPATH']}")
    gateway = serve("--local-tls")
    script = """
import asyncio, httpx, os, requests
url, key = f"https://api.{os.environ['E2B_DOMAIN']}/v2/sandboxes", {"X-API-Key": os.environ["E2B_API_KEY"]}
print(requests.get(url, headers=key).text, asyncio.run(httpx.AsyncClient().get(url, headers=key)).text)
"""
    assert as_client(gateway, sys.executable, "-c", script) == "own\n[] []"
    assert as_client(gateway, "node", "-p", "1") == "1"


def test_a_client_keeps_its_other_roots_and_the_ca_outlasts_a_restart(serve, tmp_path, monkeypatch):
    make_certificate(tmp_path / "key", tmp_path / "firm.pem", "DNS:firm.test")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "firm.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", certifi.where())
    public = ssl.create_default_context(cafile=certifi.where()).get_ca_certs(True)
    gateway = serve("--local-tls")
    root = Path(gateway.ready["ca_file"]).read_text()
    gateway.kill()
    gateway.start()
    kept = ssl.create_default_context(cafile=gateway.env["SSL_CERT_FILE"]).get_ca_certs(True)
    assert len(public) > 50 and set(kept) == {*public, ssl.PEM_cert_to_DER_cert(root)}
    extra = Path(gateway.env["NODE_EXTRA_CA_CERTS"]).read_text()
    assert (tmp_path / "firm.pem").read_text() in extra and extra.count(root) == 1
    assert gateway.api("GET", "/v2/sandboxes").status == 200


def test_the_ca_vouches_for_no_other_name_and_its_key_is_private(serve, tmp_path):
    root = Path(serve("--local-tls", "--domain", "Other.Test:1").ready["ca_file"])
    key = root.with_name("ca-key.pem")
    assert [path for path in root.parent.iterdir() if "PRIVATE" in path.read_text()] == [key]
    assert stat.S_IMODE(key.stat().st_mode) == 0o600

    def verdict(name):
        options = "req -x509 -newkey ed25519 -nodes -subj /CN=x -addext".split()
        files = ["-CA", root, "-CAkey", key, "-keyout", tmp_path / "key", "-out", tmp_path / "leaf"]
        tool("/usr/bin/openssl", *options, f"subjectAltName={name}", *files)
        return tool("/usr/bin/openssl", "verify", "-CAfile", root, tmp_path / "leaf", check=False).stderr

    assert verdict("DNS:a.other.test") == ""
    for name in ("DNS:example.org", "DNS:another.test", "IP:127.0.0.1", "IP:::1"):
        assert "subtree violation" in verdict(name)

    again = ["sbx-serve", "--listen", "127.0.0.1:0", "--local-tls", "--domain", "other.test"]
    key.chmod(0o644)
    assert "mode 600" in tool(*again, check=False).stderr
    key.chmod(0o600)
    key.write_text("torn")
    assert "is damaged" in tool(*again, check=False).stderr and key.read_text() == "torn"


@pytest.mark.parametrize("domain", ["localhost:80", "a,DNS.test", "a..test", "*.test"])
def test_a_domain_that_no_certificate_can_serve_is_refused(domain):
    done = tool("sbx-serve", "--listen", "127.0.0.1:0", "--local-tls", "--domain", domain, check=False)
    assert done.returncode == 2 and "two labels" in done.stderr


def test_the_certificate_is_renewed_while_connections_stay_open(serve, tmp_path, monkeypatch):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", tmp_path / "c.so", "-"], input=CLOCK.encode(), check=True
    )
    with monkeypatch.context() as patch:
        patch.setenv("DAYS", str(tmp_path / "days"))
        patch.setenv("LD_PRELOAD", str(tmp_path / "c.so"))
        gateway = serve("--local-tls")
    first, held = presented(gateway), gateway.connect()
    held.request("GET", "/v2/sandboxes", headers={"X-API-Key": gateway.key})
    assert held.getresponse().read() == b"[]"
    (tmp_path / "days").write_text("." * 31)
    eventually(lambda: presented(gateway) != first)
    second = eventually(lambda: len(seen := {presented(gateway) for _ in range(8)}) == 1 and seen.pop())
    later = ["-attime", tool("date", "-d", "100 days", "+%s"), "-CAfile", gateway.ready["ca_file"]]
    assert tool("/usr/bin/openssl", "verify", *later, stdin=second) == "stdin: OK"
    assert "expired" in tool("/usr/bin/openssl", "verify", *later, stdin=first, check=False).stderr
    held.request("GET", "/v2/sandboxes", headers={"X-API-Key": gateway.key})
    assert held.getresponse().status == 200
