"""Templates that clients build, and the snapshots of teams."""

import base64
import fcntl
import glob
import http.server
import io
import json
import os
import random
import resource
import shlex
import shutil
import signal
import ssl
import tarfile
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import e2b
import pytest
from e2b import Sandbox, Template
from gateway import IS_VM, eventually, import_small_image, make_certificate, peak_mib, tool


@pytest.fixture(scope="session", autouse=True)
def base(image, tmp_path_factory):
    if tool("sbx-image", "list", "base", check=False).returncode != 0:
        import_small_image(tmp_path_factory.mktemp("small"), "base")


@pytest.fixture(autouse=True)
def no_templates(home):
    yield
    tool("rm", "-rf", *home.glob("teams/*/templates"), *home.glob("teams/*/snapshots"))


def build(template, name, **options):
    log = []
    info = Template.build(template, name, on_build_logs=lambda entry: log.append(entry.message), **options)
    return info, log


def output(name, command, **options):
    box = Sandbox.create(name, **options)
    said = box.commands.run(command).stdout.strip()
    box.kill()
    return said


def start(gateway, name, key=None, **body):
    """Returns the answer, and the path of the build."""
    headers = {"X-API-Key": key or gateway.key}
    made = gateway.request("POST", "/v3/templates", {"name": name}, headers).json
    path = f"/templates/{made['templateID']}/builds/{made['buildID']}"
    return gateway.request("POST", "/v2" + path, {"fromImage": "base", **body}, headers), path


def running(command):
    return {"steps": [{"type": "RUN", "args": [command]}]}


def status(gateway, path):
    return gateway.api("GET", path + "/status").json


def messages(gateway, path):
    return [entry["message"] for entry in status(gateway, path)["logEntries"]]


def stored():
    return {name for name in tool("sbx-image", "list", "-o", "name").split() if name.startswith("team.")}


def test_the_builder_copies_runs_as_user_and_caches(gateway, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.txt").write_text("a")
    (tmp_path / "src/b.md").write_text("b")
    (tmp_path / "src/link").symlink_to("/etc/shadow")

    def template():
        return (
            Template(file_context_path=tmp_path)
            .from_base_image()
            .copy("src", "whole")
            .copy("src/*.txt", "/opt/some", user="root", mode=0o640)
            .copy("src/link", "/opt/link", mode=0o4751)
            .set_envs({"WORDS": "it's \"$UNSET\\`x`", "PATH": "/opt/bin:$PATH"})
            .run_cmd('echo "$(id -un) $PWD $WORDS ${PATH%%:*}" >said; echo $RANDOM$RANDOM >random; echo hi')
            .run_cmd("id -un >/by", user="root")
        )

    info, log = build(template(), "app", memory_mb=300)
    assert "hi" in log and "[2/6] COPY src/*.txt /opt/some" in log and info.tags == ["default"]
    box = Sandbox.create("app")
    assert (box.get_info().template_id, box.get_info().memory_mb) == (info.template_id, 300)
    said = box.commands.run(
        "id -un; pwd; cat said /by; readlink /opt/link; stat -c '%n %U' whole/*; stat -c '%n %U %a' /opt/some/*"
    )
    assert said.stdout.splitlines() == [
        *("user", "/home/user", "user /home/user it's \"\\`x` /opt/bin", "root", "/etc/shadow"),
        *("whole/a.txt user", "whole/b.md user", "whole/link user", "/opt/some/a.txt root 640"),
    ]
    root = box.commands.run("pwd; cat /etc/sudoers.d/*", user="root").stdout
    assert root == "/root\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n"

    _, log = build(template(), "app")
    assert "hi" not in log and sum(line.endswith("(cached)") for line in log) == 5
    assert "Skipping upload of 'src', already cached" in log
    assert output("app", "cat random") == box.files.read("random").strip()
    assert Template.delete("app") and not Template.delete("app") and not Template.exists("app")
    assert not stored() and box.commands.run("cat whole/a.txt").stdout == "a"


def test_a_dockerfile_and_a_template_on_top_of_it(gateway, tmp_path):
    (tmp_path / "file").write_text("text")
    dockerfile = "FROM base\nWORKDIR /app\nCOPY file .\nRUN id -un >by\nUSER other\n"
    build(Template(file_context_path=tmp_path).from_dockerfile(dockerfile), "default/first")
    top = Template().from_template("first").run_cmd("echo $(id -un) $PWD >~/kept")
    top = top.skip_cache().run_cmd("echo anew")
    build(top, "acme/second:v1")
    assert output("acme/second:v1", "echo $(cat file by ~/kept)") == "textroot other /app"
    log = build(top, "acme/second:v1")[1]
    assert "anew" in log and sum(line.endswith("(cached)") for line in log) == 1


@pytest.mark.skipif(not os.path.exists("/usr/libexec/sudo/sudoers.so"), reason="sudo is not installed")
def test_user_may_sudo_and_keeps_the_path_that_a_profile_resets(gateway, tmp_path):
    root = tmp_path / "root"
    import_small_image(root, "sudoer")
    parts = ["/usr/bin/sudo", "/usr/libexec/sudo/sudoers.so", *glob.glob("/lib/*/security/pam_permit.so")]
    for path in {*parts, *(word for part in parts for word in tool("ldd", part).split() if word[0] == "/")}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    (root / "etc/pam.d").mkdir()
    for name, text in (
        (
            "pam.d/sudo",
            "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
        ),
        ("sudoers", "Defaults !fqdn\n@includedir /etc/sudoers.d\n"),
        ("profile", "PATH=/usr/bin:/bin\n"),
    ):
        (root / "etc" / name).write_text(text)
    tool("sbx-image", "import", "sudoer", root)
    template = Template().from_image("sudoer").set_envs({"PATH": "/opt/bin:/bin"})
    assert "root /opt/bin:/usr/bin:/bin" in build(template.run_cmd("echo $(sudo -n id -un) $PATH"), "app")[1]
    assert output("app", "touch /code/a /usr/local/b && sudo -n id -un") == "root"


def test_commands_and_values_arrive_as_they_were_written(gateway):
    dice = random.Random(os.environ.get("SBX_TEST_SEED", "1"))
    pieces = [*"\"'\\`!#;&|*?~{}()= \t\néa", "$(", "$ ", "\\\n"]
    texts = ["".join(dice.choices(pieces, k=dice.randrange(12))) for _ in range(100)]
    template = Template().from_image("base").set_envs({f"V{i}": text for i, text in enumerate(texts)})
    build(template.run_cmd(f"printf '%s\\0' {shlex.join(texts)} >words"), "app")
    values = " ".join(f'"$V{i}"' for i in range(len(texts)))
    assert (
        output("app", f"cat words; printf '%s\\0' {values}; echo .")
        == ("\0".join(texts * 2) + "\0.").lstrip()
    )


@pytest.mark.parametrize("release", ["e2b-2.50", "e2b-2.62"])
def test_the_javascript_sdk_builds(gateway, tmp_path, release):
    if int(tool("node", "-p", "parseInt(process.versions.node)")) < 22:
        pytest.skip("it needs Node 22")
    (tmp_path / "file").write_text(release)
    script = """
        const { Template } = require(`${process.env.SBX_TEST_SDK}/node_modules/${process.argv[1]}`);
        const template = Template({ fileContextPath: process.argv[2] }).fromBaseImage().copy("file", "/opt/");
        Template.build(template.runCmd("cp /opt/file ."), "app:v1")
            .then(() => Template.assignTags("app:v1", "default"))
            .then(() => Template.exists("app"))
            .then(console.log);
    """
    assert tool("node", "-e", script, release, tmp_path) == "true"
    assert output("app", "cat file") == release


def test_tags_lists_and_a_failed_build(gateway):
    def template(command):
        return Template().from_image("base").run_cmd("true").run_cmd(command)

    one, _ = build(template("echo 1 >n"), "App:v1", tags=["stable"])
    with pytest.raises(e2b.SandboxException, match="404"):
        Sandbox.create("app")
    assert Template.assign_tags("app:v1", ["default", "old"]).build_id == one.build_id
    Template.remove_tags("app", "old")
    with pytest.raises(e2b.BuildException, match=r"(?s)\[2/2\] RUN .*status 3.*oops"):
        build(template("echo oops >&2; exit 3"), "app")
    failed = Template.list_builds("app").next_items()[0]
    path = f"/templates/{one.template_id}/builds/{failed.build_id}"
    assert status(gateway, path)["reason"]["step"] == "2"
    assert gateway.api("GET", path + "/logs?direction=backward&limit=1").json["logs"][0]["level"] == "error"
    assert output("app", "cat n") == "1"

    two, _ = build(template("echo 2 >n"), "app:stable")
    tags = {each.tag: each.build_id for each in Template.get_tags("app")}
    assert tags == {"v1": one.build_id, "default": one.build_id, "stable": two.build_id}
    assert [output(name, "cat n") for name in ("default/app:stable", f"app:{one.build_id}")] == ["2", "1"]
    assert Template.get_info("app").build_count == 3

    with pytest.raises(e2b.BuildException):
        build(template("false"), "never")
    assert [Template.exists(name) for name in ("app", "never", "base", "none")] == [True, False, True, False]
    pages = Template.list(limit=1)
    assert {pages.next_items()[0].names[0] for _ in range(2)} == {"default/app", "default/never"}
    assert not pages.has_next


def test_a_start_command_runs_in_each_sandbox_and_has_the_network(serve, internet):
    serve("--allow-private", "10.77.0.0/24")
    command = "wget -qO page http://10.77.0.1/ && id -un >>starts && touch /dev/shm/up && exec sleep 999"
    build(Template().from_image("base").set_start_cmd(command, e2b.wait_for_file("/dev/shm/up")), "served")
    assert output("served", "echo $(cat page starts; pidof sleep | wc -w)") == "site 10.77.0.1 user 1"
    assert len((internet / "requests").read_text().splitlines()) == (1 if IS_VM else 2)
    rules = {"pkg.test": [{"transform": {"headers": {"X-Key": e2b.Secret.fill("home")}}}]}
    assert output("served", "cat starts", network={"rules": rules}) == "user"
    with pytest.raises(e2b.BuildException, match="start command ended with status 9: no"):
        build(Template().from_image("base").set_start_cmd("echo no >&2; exit 9", "false"), "served")
    assert Template.delete("served") and not tool("fc-snap", "list", "-o", "name")


def test_a_pool_of_a_build_serves_its_template(gateway):
    name = build(Template().from_image("base"), "warm")[1][-2].split()[-1]
    tool("sbx-pool", "fill", name, "-n", "1", "-i", name)
    member = tool("sbx-ls", "--state", "pooled", "-o", "id")
    assert Sandbox.create("warm").sandbox_id == member
    assert Template.delete("warm") and name not in stored() and not tool("sbx-pool", "status", "-o", "name")


def test_a_build_has_the_operators_policy_and_limits(serve, internet):
    gateway = serve(
        "--allow-private", "10.77.0.0/24", "--deny", "10.77.0.2", "--memory", "200M", "--disk", "20M"
    )
    for address in "10.77.0.2", "10.88.0.1":
        with pytest.raises(e2b.BuildException, match="wget"):
            build(Template().from_image("base").run_cmd(f"wget -qO- http://{address}/"), "app")
    assert not (internet / "requests").exists() and not (internet / "canary").exists()
    with pytest.raises(e2b.BuildException, match="the server allows 200"):
        build(Template().from_image("base"), "app", memory_mb=201)

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        (entry := tarfile.TarInfo("big")).size = 30 << 20
        archive.addfile(entry, io.BytesIO(b"x" * entry.size))
    url = urlsplit(gateway.api("GET", "/templates/app/files/ab").json["url"])
    assert gateway.request("PUT", f"{url.path}?{url.query}", packed.getvalue()).status == 200
    _, path = start(gateway, "app", steps=[{"type": "COPY", "args": ["big", "/big"], "filesHash": "ab"}])
    reason = eventually(lambda: status(gateway, path).get("reason"))
    assert reason["step"] == "1" and "--max-size" in reason["message"]


def test_an_upload_needs_its_signature_and_has_a_limit(serve, home, other_key):
    gateway = serve("--max-build-upload", "1M")
    gateway.api("POST", "/v3/templates", {"name": "app"})
    url = urlsplit(gateway.api("GET", "/templates/app/files/cd").json["url"])
    target = f"{url.path}?{url.query}"
    for wrong in (
        url.path,
        target.replace("/default/", "/other/"),
        target.replace("/cd?", "/ce?"),
        target.replace("expires=", "expires=1"),
    ):
        assert gateway.request("PUT", wrong, b"x").status == 401
    big = b"x" * (1 << 20) + b"x"
    assert [gateway.request("PUT", target, body).status for body in (big, iter([big]))] == [413, 413]
    assert gateway.api("GET", "/templates/app/files/..%2Fx").status == 400
    eventually(lambda: not [*home.glob("teams/*/uploads/c?"), *home.glob("teams/*/uploads/draft*")])

    assert gateway.request("PUT", target, b"x").status == 200
    assert gateway.api("GET", "/templates/app/files/cd").json["present"]
    copy = {"type": "COPY", "args": ["a", "b"], "filesHash": "cd"}
    answer, _ = start(gateway, "app", other_key, steps=[copy])
    assert answer.status == 400 and "not uploaded" in answer.json["message"]
    assert not gateway.api("GET", "/templates/app/files/cd", **{"X-API-Key": other_key}).json["present"]


def test_a_base_is_no_path_and_nothing_of_the_hosts(gateway, tmp_path):
    for image in f"oci:{tmp_path}", f"dir:{tmp_path}", str(tmp_path), "docker://a/b", "../a", "-x", "a b":
        answer, path = start(gateway, "app", fromImage=image)
        assert answer.status == 400 and status(gateway, path)["status"] == "error", image
    assert start(gateway, "app", fromImage="", fromTemplate="host")[0].status == 400
    for name in "code-interpreter-v1", "desktop":
        with pytest.raises(e2b.SandboxException, match=f"'sbx-templates {name}'"):
            Sandbox.create(name)


@pytest.mark.skipif(not IS_VM, reason="this provider may have the host image")
def test_a_missing_base_names_the_command_that_builds_it(gateway, tmp_path):
    tool("sbx-image", "remove", "base")
    answer = gateway.api("POST", "/v2/sandboxes", {"templateID": "base"})
    import_small_image(tmp_path / "small", "base")
    assert answer.status == 404 and "'sbx-templates base'" in answer.json["message"]


def test_another_team_shares_no_template_cache_or_snapshot(gateway, other_key, home):
    other = {"api_key": other_key}
    template = Template().from_image("base").run_cmd("echo $RANDOM$RANDOM$RANDOM >n")
    info, log = build(template, "app")
    private = [log[-2].split()[-1], next(home.glob("images/build-step.*")).name]
    Sandbox.create("app").create_snapshot(name="saved")
    for name in "app", "default/app", info.template_id, "saved", *private:
        with pytest.raises(e2b.SandboxException, match="404"):
            Sandbox.create(name, **other)
        assert not Template.exists(name, **other) and not Template.delete(name, **other)
        assert start(gateway, "top", other_key, fromImage="", fromTemplate=name)[0].status == 404
    assert Template.delete("top", **other) and not Template.list(**other).next_items()
    own, path = f"/templates/{info.template_id}", f"/builds/{info.build_id}"
    for method, target, body in (
        *(
            ("GET", own + end, None)
            for end in ("", "/tags", "/builds", "/files/ab", path + "/status", path + "/logs")
        ),
        ("GET", "/v2" + own, None),
        ("POST", "/v2" + own + path, {"fromImage": "base"}),
        ("POST", "/templates/tags", {"target": info.template_id, "tags": ["x"]}),
        ("DELETE", "/templates/tags", {"name": info.template_id, "tags": ["x"]}),
    ):
        assert gateway.api(method, target, body, **{"X-API-Key": other_key}).status == 404, target

    assert not any("(cached)" in line for line in build(template, "app", **other)[1])
    theirs = Sandbox.create("other/app", **other)
    assert theirs.files.read("n").strip() != output("app", "cat n")
    assert not Sandbox.list_snapshots(**other).next_items()
    assert theirs.create_snapshot(name="saved").snapshot_id == "saved"
    number = theirs.files.read("n").strip()
    assert theirs.kill() and Template.delete("app", **other)
    assert output("saved", "cat n", **other) == number != output("saved", "cat n")
    hidden = next(name for name in tool("fc-snap", "list", "-o", "name").split() if name != "saved")
    assert not Template.exists(hidden) and not Sandbox.delete_snapshot(hidden)
    for options in {}, other:
        assert [each.snapshot_id for each in Sandbox.list_snapshots(**options).next_items()] == ["saved"]
    assert Sandbox.delete_snapshot("saved", **other) and tool("fc-snap", "list", "-o", "name") == "saved"


def builder():
    """The process that runs a build in this test's home."""
    wanted = f"SBX_HOME={os.environ['SBX_HOME']}".encode()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as words, open(f"/proc/{pid}/environ", "rb") as env:
                if words.read() == b"sbx-serve\0--run-build\0" and wanted in env.read().split(b"\0"):
                    return os.getsid(int(pid))
        except OSError:
            continue
    return None


def test_a_build_waits_its_turn_outlives_the_gateway_and_is_told_dead(serve, home):
    gateway = serve("--max-builds", "1")
    (home / "builds").mkdir(0o700, exist_ok=True)
    with open(home / "builds/0", "w") as place:
        fcntl.flock(place, fcntl.LOCK_EX)
        _, path = start(gateway, "app", **running("echo turn $RANDOM"))
        assert eventually(lambda: messages(gateway, path)) == ["Waiting for other builds to finish"]
        gateway.kill()
    gateway.start()
    eventually(lambda: status(gateway, path)["status"] == "ready" and builder() is None)

    _, path = start(gateway, "app", **running("echo begun; sleep 999"))
    eventually(lambda: "begun" in messages(gateway, path))
    os.kill(builder(), signal.SIGKILL)
    assert "interrupted" in eventually(lambda: status(gateway, path).get("reason"))["message"]
    eventually(lambda: not tool("sbx-ls", "-o", "id"))
    assert output("app", "echo kept") == "kept"

    _, path = start(gateway, "app", **running("echo begun; sleep 999"))
    eventually(lambda: "begun" in messages(gateway, path))
    assert Template.delete("app")
    eventually(lambda: builder() is None and not tool("sbx-ls", "-o", "id"))


@pytest.fixture
def registry(tmp_path):
    """Serves the image base over TLS, for a password. The repository "away" redirects."""
    layout = tmp_path / "layout"
    layout.mkdir()
    tool("sh", "-c", 'sbx-image export base | tar -C "$0" -x', layout)
    top = json.loads((layout / "index.json").read_text())["manifests"][0]
    state = SimpleNamespace(heard=[], away=None, certificate=tmp_path / "certificate")
    state.gate = threading.Lock()

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.heard.append(self.path)
            with state.gate:
                pass
            code, headers, body = 200, {"Content-Type": top["mediaType"]}, b""
            if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:open-sesame").decode():
                code, headers = 401, {"WWW-Authenticate": 'Basic realm="test"'}
            elif self.path.startswith("/v2/away/"):
                code, headers = 307, {"Location": state.away}
            elif self.path != "/v2/":
                digest = top["digest"] if "/manifests/" in self.path else self.path
                body = (layout / "blobs/sha256" / digest[-64:]).read_bytes()
            self.send_response(code)
            for pair in {**headers, "Content-Length": len(body)}.items():
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(body)

    make_certificate(tmp_path / "key", state.certificate, "IP:10.77.0.3")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(state.certificate, tmp_path / "key")
    with http.server.ThreadingHTTPServer(("10.77.0.3", 0), Registry) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        state.host = f"10.77.0.3:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield state
        server.shutdown()


@pytest.mark.skipif(not shutil.which("skopeo"), reason="skopeo is not installed")
def test_a_registry_is_judged_like_any_host_and_its_password_is_not_kept(
    serve, registry, internet, other_key, home
):
    def template(repository):
        return Template().from_image(f"{registry.host}/{repository}", "me", "open-sesame")

    serve("--ca", registry.certificate)
    with pytest.raises(e2b.BuildException, match="fetch 10.77.0.3"):
        build(template("app"), "app")
    assert not registry.heard

    gateway = serve("--ca", registry.certificate, "--allow-private", "10.77.0.3/32")
    for registry.away in "http://10.88.0.1/", "http://127.0.0.1/":
        with pytest.raises(e2b.BuildException, match="fetch"):
            build(template("away"), "app")
    assert "/v2/away/manifests/latest" in registry.heard and not (internet / "canary").exists()

    build(template("app:v1"), "app")
    assert output("app", "id -un") == "user"
    registry.heard.clear()
    assert f"FROM {registry.host}/app:v1 (cached)" in build(template("app:v1"), "app")[1]
    assert not registry.heard
    with pytest.raises(e2b.BuildException, match="unauthorized|authentication"):
        build(Template().from_image(f"{registry.host}/app:v1"), "app", api_key=other_key)
    secrets = "-e", "open-sesame", "-e", base64.b64encode(b"me:open-sesame").decode()
    assert not tool("grep", "-rlsF", "-D", "skip", *secrets, home, gateway.log, check=False).stdout


@pytest.mark.skipif(not shutil.which("skopeo"), reason="skopeo is not installed")
def test_no_client_reaches_the_sandbox_that_fetches_a_base(serve, registry, other_key):
    client = serve("--ca", registry.certificate, "--allow-private", "10.77.0.3/32").with_key(other_key)
    with registry.gate:
        _, path = start(client, "app", fromImage=f"{registry.host}/app")
        eventually(lambda: registry.heard)
        (fetcher,) = tool("sbx-ls", "--state", "running", "-o", "id").split()
        for verb in "connect", "fork", "snapshots":
            assert client.api("POST", f"/sandboxes/{fetcher}/{verb}", {"timeout": 60}).status == 404
        assert client.api("GET", "/sandboxes").json == [] and not tool("fc-snap", "list", "-o", "name")
    eventually(lambda: status(client, path)["status"] == "error")


def test_the_tags_of_unfinished_builds_count(gateway):
    def ask(*tags):
        return gateway.api("POST", "/v3/templates", {"name": "app", "tags": tags})

    assert ask(*map(str, range(100))).status == ask("7").status == 202
    assert "can have 100 tags" in ask("more").json["message"]
    assert len(gateway.api("GET", "/templates/app/builds").json) == 2


def test_a_teams_templates_are_not_in_memory_all_at_once(serve, team, home):
    made = team("--disk", "100G")
    client = serve().with_key(made["key"])
    client.api("POST", "/v3/templates", {"name": "full", "tags": list(map(str, range(100)))})
    (file,) = home.glob(f"teams/{made['team']}/templates/*")
    record = json.loads(file.read_text())
    file.write_text(json.dumps({**record, "builds": record["builds"] * 300}))
    for number in range(40):
        os.link(file, file.with_name(str(number)))
    before = peak_mib(client)
    assert client.api("GET", "/v2/templates?limit=1").status == 200 and client.create()
    assert start(client, "app", fromImage="/")[0].status == 400
    assert peak_mib(client) - before < 32


def test_a_snapshot_that_fails_leaves_no_entry_and_spares_an_earlier_one(gateway, other_key, home):
    client = gateway.with_key(other_key)
    box = client.create()["sandboxID"]
    path = f"/sandboxes/{box}/snapshots"
    assert client.api("POST", path, {"name": "kept"}).status == 201
    # That is room for an entry, and not for a snapshot.
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (128, 128))
    for name in "kept", "new":
        assert client.api("POST", path, {"name": name}).status >= 400
    assert len(list(home.glob("teams/other/snapshots/*"))) == 1
    assert [each["snapshotID"] for each in client.api("GET", "/snapshots").json] == ["kept"]


def test_a_build_is_admitted_like_a_sandbox_of_its_team_and_its_result_takes_disk(serve, team):
    made = team("--sandboxes", "1", "--disk", "66M")
    gateway = serve("--disk", "64M")
    client = gateway.with_key(made["key"])
    box = client.create()["sandboxID"]
    refused, path = start(client, "app", **running("true"))
    assert refused.status == 429 and "maximum number of concurrent" in refused.json["message"]
    assert status(client, path)["status"] == "waiting"
    assert client.api("DELETE", f"/sandboxes/{box}").status == 204

    before = len(tool("sbx-log").splitlines())
    steps = running("head -c 4000000 /dev/urandom >/tmp/filler; cp /tmp/filler ~")
    assert client.api("POST", "/v2" + path, {"fromImage": "base", **steps}).status == 202
    eventually(lambda: status(client, path)["status"] != "building")
    assert status(client, path)["status"] == "ready"
    assert set(tool("sbx-log", "-o", "team").split()[before:]) == {made["team"]}
    assert "quota of disk" in client.api("POST", "/v2/sandboxes", {"templateID": "app"}).json["message"]
    assert client.api("DELETE", "/templates/app").status == 204 and client.create()
