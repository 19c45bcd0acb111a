"""Runs sdk.test.mjs with each pinned release of the JavaScript SDK: one for each generation of routes."""

import os
import subprocess

import pytest
from gateway import PROVIDER, make_certificate, tool

RELEASES = {"e2b-2.50": (20, 18), "e2b-2.62": (22, 19)}


@pytest.mark.parametrize(
    "tls", [False, True] if PROVIDER == "ns" else [False], ids=lambda tls: "https" if tls else "http"
)
@pytest.mark.parametrize("release", RELEASES)
def test_every_call_of_the_javascript_sdk(serve, internet, tmp_path, release, tls):
    if tuple(map(int, tool("node", "-p", "process.versions.node").split("."))) < RELEASES[release]:
        pytest.skip(f"{release} needs Node {'.'.join(map(str, RELEASES[release]))}")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make_certificate(key, certificate, "IP:127.0.0.1")
    options = ["--tls-cert", certificate, "--tls-key", key] if tls else []
    serve("--dns", "127.0.0.1:5353", "--allow-private", "10.77.0.0/24", *options)
    env = {**os.environ, "SBX_TEST_RELEASE": release, "NODE_EXTRA_CA_CERTS": str(certificate)}
    done = subprocess.run(
        ["node", "--test-reporter=spec", "sdk.test.mjs"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0 and "fail 0" in done.stdout, done.stdout[-4000:] + done.stderr
