"""A gateway under test, and plain HTTP to it."""

import copy
import http.client
import json
import os
import shutil
import ssl
import struct
import subprocess
import time
from types import SimpleNamespace

PROVIDER = os.environ.get("SBX_PROVIDER", "ns")
IS_VM = PROVIDER in ("qemu", "firecracker")
SLOWNESS = int(os.environ.get("SBX_TEST_SLOWNESS", "1"))


def tool(*argv, stdin=None, check=True):
    done = subprocess.run(argv, input=stdin or "", capture_output=True, text=True, timeout=240 * SLOWNESS)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout.strip() if check else done


def eventually(condition):
    """The bound only keeps a failure from hanging."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "never came true"
        time.sleep(0.05)
    return value


def clear_home():
    for pool in tool("sbx-pool", "status", "-o", "name").split():
        tool("sbx-pool", "drain", pool)
    tool("sbx-ctl", "stop", "--all")
    for snapshot in tool("fc-snap", "list", "-o", "name").split():
        tool("fc-snap", "remove", snapshot)


def import_small_image(root, name):
    """BusyBox and the host's bash, for providers that have no host image."""
    for directory in ("bin", "etc", "root"):
        (root / directory).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(tool("busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    for path in ["/bin/bash", *(word for word in tool("ldd", "/bin/bash").split() if word[0] == "/")]:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/bash\n")
    (root / "etc/group").write_text("root:x:0:\n")
    tool("sbx-image", "import", name, root)


def make_certificate(key, certificate, name):
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sbx".split()
    tool(
        "/usr/bin/openssl",
        "req",
        *options,
        "-addext",
        f"subjectAltName={name}",
        "-keyout",
        key,
        "-out",
        certificate,
    )


def envelope(message):
    data = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(data)) + data


def messages(data):
    while data:
        end = 5 + struct.unpack(">I", data[1:5])[0]
        yield json.loads(data[5:end])
        data = data[end:]


def exported(ready):
    """The variables that a gateway asks its clients to set."""
    kept = "PYTHONPATH=" + os.environ.get("PYTHONPATH", "")
    lines = tool("env", "-i", kept, "sh", "-c", ready["exports"] + "\nunset PWD; env -0").split("\0")
    return dict(line.split("=", 1) for line in lines if line)


class Gateway:
    """The Python SDK reads its roots once, so it must not have been used in this process before --local-tls."""

    def __init__(self, log, *options):
        self.log, self.options, self.port = log, options, 0
        self.start()

    def start(self):
        with open(self.log, "a") as log:
            argv = ["sbx-serve", "--listen", f"127.0.0.1:{self.port}", *self.options]
            self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=log)
        self.ready = json.loads(self.process.stdout.readline())
        self.url = self.ready["url"]
        self.port = int(self.url.rsplit(":", 1)[1])
        with open(self.ready["api_key_file"], encoding="utf-8-sig") as file:
            self.key = file.read().strip()
        self.env = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url, "E2B_API_KEY": self.key}
        self.env["E2B_DOMAIN"] = "localhost"
        if "ca_file" in self.ready:
            self.env = exported(self.ready)
            for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"):
                os.environ.pop(name, None)
        os.environ.update(self.env)

    def kill(self):
        survived = self.process.poll() is None
        self.process.kill()
        self.process.communicate()
        assert survived, "the gateway has died"

    def connect(self, source="127.0.0.1"):
        if "ca_file" in self.ready:
            trust = ssl.create_default_context(cafile=self.ready["ca_file"])
            trust.check_hostname = False
            return http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=120, source_address=(source, 0), context=trust
            )
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120, source_address=(source, 0))

    def request(self, method, path, body=None, headers=None, source="127.0.0.1"):
        connection = self.connect(source)
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        answer = connection.getresponse()
        data = answer.read()
        connection.close()
        value = json.loads(data) if answer.getheader("Content-Type") == "application/json" and data else None
        return SimpleNamespace(status=answer.status, headers=answer.headers, data=data, json=value)

    def with_key(self, key):
        """The same gateway, as the holder of another key uses it."""
        other = copy.copy(self)
        other.key = key
        return other

    def api(self, method, path, body=None, **headers):
        return self.request(method, path, body, {"X-API-Key": self.key, **headers})

    def create(self, route="/v2/sandboxes", **options):
        answer = self.api("POST", route, {"templateID": "base", "timeout": 300, **options})
        assert answer.status == 201, answer.data
        return answer.json

    def envd(self, box, method, path, body=None, headers=None):
        own = {"E2b-Sandbox-Id": box["sandboxID"], "Content-Type": "application/json"}
        own["X-Access-Token"] = box["envdAccessToken"]
        return self.request(method, path, body, {**own, **(headers or {})})

    def stream(self, box, path, *sent, **headers):
        headers["Content-Type"] = "application/connect+json"
        return list(messages(self.envd(box, "POST", path, b"".join(map(envelope, sent)), headers).data))


def peak_mib(gateway):
    with open(f"/proc/{gateway.process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def inside(sandbox_id, script, user="user"):
    """What the tools see there, whatever the gateway says."""
    return tool("sbx-exec", "-s", sandbox_id, "-u", user, "-c", script)


def start_app(sandbox_id):
    tool("sbx-fs", "put", "-s", sandbox_id, os.path.dirname(__file__) + "/app.py", "/tmp/app.py")
    tool(
        "sbx-exec", "-s", sandbox_id, "--detach", "-c", "cd; : >heard; exec /usr/bin/python3 -IS /tmp/app.py"
    )
    eventually(lambda: tool("sbx-port", "-s", sandbox_id, "8000", check=False).returncode == 0)


def state_of(sandbox_id):
    return tool("sbx-ls", sandbox_id, "-o", "state", check=False).stdout.strip()
