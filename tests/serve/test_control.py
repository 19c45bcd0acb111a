"""The control plane, through the Python SDKs, and its agreement with the tools."""

import datetime
import json
import os
import sys
from pathlib import Path

import e2b
import pytest
from gateway import eventually, inside, state_of, tool


def seconds_left(box):
    return (box.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def ids(paginator):
    found = []
    while paginator.has_next:
        found += [each.sandbox_id for each in paginator.next_items()]
    return found


def test_a_timeout_is_set_extended_by_connect_and_enforced(sdk):
    box = sdk.create(timeout=1000)
    sdk.connect(box.sandbox_id, timeout=10)
    assert 900 < seconds_left(box) <= 1000
    box.connect(timeout=5000)
    assert 4900 < seconds_left(box) <= 5000
    command = box.commands.run("sleep 1000", background=True)
    box.set_timeout(1)
    with pytest.raises(e2b.SandboxException, match="killed or reached its end of life"):
        command.wait()
    assert not box.is_running()
    eventually(lambda: state_of(box.sandbox_id) == "")
    assert not box.kill()
    with pytest.raises(e2b.SandboxNotFoundException):
        box.get_info()


def test_a_paused_sandbox_stays_so_until_connect(sdk, box):
    assert box.pause() and not box.pause()
    with pytest.raises(e2b.SandboxException):
        box.commands.run("touch ran")
    assert box.get_info().state == e2b.SandboxState.PAUSED and state_of(box.sandbox_id) == "paused"
    again = sdk.connect(box.sandbox_id, timeout=700)
    assert 600 < seconds_left(again) <= 700 and not box.files.exists("ran")
    assert box.pause() and box.kill() and state_of(box.sandbox_id) == ""


def test_a_list_is_filtered_ordered_and_paged(sdk):
    odd = {"a b": "c&d=%41+é"}
    boxes = [sdk.create(metadata=odd if n != 2 else {}) for n in range(5)]
    made = [each.sandbox_id for each in boxes]
    boxes[1].pause()
    assert ids(sdk.list(limit=2)) == made[::-1]
    assert ids(sdk.list(e2b.SandboxQuery(metadata=odd), limit=3, order="asc")) == made[:2] + made[3:]
    assert ids(sdk.list(e2b.SandboxQuery(state=[e2b.SandboxState.PAUSED]))) == [made[1]]
    assert ids(sdk.list(e2b.SandboxQuery(started_after=boxes[3].get_info().started_at))) == made[:2:-1]
    assert ids(sdk.list(e2b.SandboxQuery(template="other"))) == []


def test_snapshots_are_named_listed_and_deleted(sdk, box):
    for name in "one", "two", "three":
        box.create_snapshot(name=name)
    pages = box.list_snapshots(limit=2)
    assert [[each.snapshot_id for each in pages.next_items()] for _ in range(2)] == [
        ["one", "three"],
        ["two"],
    ]
    assert not pages.has_next and len(sdk.list_snapshots(name="two").next_items()) == 1
    for name in "base", "default":
        with pytest.raises(e2b.SandboxException, match="taken"):
            box.create_snapshot(name=name)
        with pytest.raises(e2b.SandboxException, match="only snapshots"):
            sdk.delete_snapshot(name)
    assert sdk.delete_snapshot("one:default") and not sdk.delete_snapshot("one")
    assert tool("fc-snap", "list", "-o", "name").split() == ["three", "two"]


def test_the_sdk_and_the_tools_share_their_sandboxes(sdk):
    made = sdk.create(metadata={"team": "a"}, envs={"A": "b"})
    assert tool("sbx-ls", "--label", "team=a", "-o", "id") == made.sandbox_id
    assert inside(made.sandbox_id, "echo $A $PWD") == "b /"

    theirs = sdk.connect(tool("sbx-boot", "-i", "host", "--ttl", "0", "--label", "k=v", "-o", "id"))
    assert theirs.get_info().metadata == {"k": "v"} and seconds_left(theirs) > 1e9
    assert theirs.files.write("f", "x").path == "/workspace/f"
    assert theirs.commands.run("cat f").stdout == "x"
    pid = tool("sbx-exec", "-s", theirs.sandbox_id, "--detach", "-o", "pid", "--", "sleep", "1000")
    assert [(str(each.pid), each.cmd, each.args) for each in theirs.commands.list()] == [
        (pid, "sleep", ["1000"])
    ]
    assert theirs.files.write("/tmp/g", "y").path == "/tmp/g"
    assert theirs.files.rename("/tmp/g", "g").path == "/workspace/g"
    assert theirs.files.read("/etc/hostname") == theirs.sandbox_id + "\n"
    with pytest.raises(e2b.FileNotFoundException):
        theirs.files.read("../etc/passwd")


def test_a_template_is_an_image_a_snapshot_a_pool_or_another_name(serve):
    serve("--template", "tiny=default", "--template", "warm=ready", "--pids", "77")
    tool("sbx-pool", "fill", "ready", "-n", "1", "-i", "host")
    member = tool("sbx-ls", "--state", "pooled", "-o", "id")
    with pytest.raises(e2b.SandboxNotFoundException):
        e2b.Sandbox.connect(member)
    taken = e2b.Sandbox.create("warm", envs={"A": "b"})
    assert taken.sandbox_id == member and taken.commands.run("echo $A $PWD").stdout == "b /home/user\n"
    assert taken.files.exists("/etc/passwd") and taken.get_info().template_id == "warm"
    eventually(lambda: tool("sbx-ls", "--state", "pooled"))

    tiny = e2b.Sandbox.create("tiny")
    assert tool("sbx-ls", tiny.sandbox_id, "-o", "image,limits.pids") == "default,77"
    with pytest.raises(e2b.InvalidArgumentException, match="/bin/bash"):
        tiny.commands.run("true")
    with pytest.raises(e2b.SandboxException, match="404.*'nothing'"):
        e2b.Sandbox.create("nothing")


def test_the_older_calls_resume_and_refresh(gateway):
    box = e2b.Sandbox.create(timeout=1000)
    path = f"/sandboxes/{box.sandbox_id}"
    assert gateway.api("POST", path + "/resume", {}).status == 409
    for duration, expected in (10, 1000), (3000, 3000):
        assert gateway.api("POST", path + "/refreshes", {"duration": duration}).status == 204
        assert expected - 100 < seconds_left(box) <= expected
    box.pause()
    assert gateway.api("POST", path + "/resume", {"timeout": 500}).status == 201
    assert box.is_running() and 400 < seconds_left(box) <= 500


def test_options_that_no_sandbox_can_have_stop_the_start(home):
    for options, cause in (
        (["-p", "nope"], "sbx-boot-nope"),
        (["-p", "ns", "--min-isolation", "vm"], "below vm"),
    ):
        refused = tool("sbx-serve", "--listen", "127.0.0.1:0", *options, check=False)
        assert (refused.returncode, refused.stdout) == (1, "") and cause in refused.stderr


def test_the_operator_sets_sizes_the_domain_and_the_log(serve, tmp_path):
    log = tmp_path / "own.log"
    gateway = serve("--cpus", "1.5", "--domain", "sbx.test", "--access-log", log)
    refused = gateway.api("POST", "/v2/sandboxes", {"templateID": "base", "cpuCount": 2})
    assert refused.status == 400 and "allows 1.5" in refused.json["message"] and tool("sbx-ls") == ""
    box = gateway.create(cpuCount=1)
    assert box["domain"] == "sbx.test" and tool("sbx-ls", "-o", "limits.cpus") == "1"
    eventually(lambda: len(log.read_text().splitlines()) == 2)
    assert gateway.log.read_text() == ""


def test_the_operator_gives_the_spec_and_a_client_cannot(serve, tmp_path):
    (tmp_path / "vars").write_text("FILED=once\n")
    gateway = serve(
        "--pids", "77", "-e", "OWN=given", "--env-file", tmp_path / "vars", "--idle-timeout", "1m"
    )
    (tmp_path / "vars").unlink()
    for field in (
        {"limits": {"pids": 0}},
        {"provider": "ns"},
        {"inherit_env": True},
        {"policy": {"allow": ["*"]}},
    ):
        assert gateway.api("POST", "/v2/sandboxes", {"templateID": "base", **field}).status == 400
    for template in 'base","inherit_env":true,"name":"x', "--inherit-env":
        assert gateway.api("POST", "/v2/sandboxes", {"templateID": template}).status == 404
    assert tool("sbx-ls") == ""
    box = gateway.create(memoryMB=300)["sandboxID"]
    assert tool("sbx-ls", "-o", "limits.pids,limits.memory") == f"77,{300 << 20}"
    assert tool("sbx-exec", "-s", box, "-n", "-c", "echo $OWN $FILED") == "given once"


def test_a_repeated_create_with_one_key_makes_one_sandbox(gateway):
    made = [e2b.Sandbox.create(idempotency_key=key).sandbox_id for key in ("a", "b", "a")]
    assert made[0] == made[2] != made[1] and len(tool("sbx-ls").splitlines()) == 2
    with pytest.raises(e2b.SandboxException, match="different request"):
        e2b.Sandbox.create(idempotency_key="a", allow_internet_access=False)
    assert len(tool("sbx-ls").splitlines()) == 2


def test_what_is_not_implemented_or_is_malformed_gets_400_and_starts_nothing(gateway):
    for options, cause in [
        ({"mcp": {"a": {}}}, "mcp"),
        ({"volumeMounts": [{"name": "v"}]}, "volumeMounts"),
        ({"autoPauseMemory": False}, "autoPauseMemory"),
        ({"autoPause": True, "autoPauseMemory": False, "autoResume": {"enabled": True}}, "autoResume"),
        ({"pausedRetentionSeconds": 0}, "pausedRetentionSeconds"),
        ({"pausedRetentionSeconds": 1.5}, "pausedRetentionSeconds"),
        ({"secure": "no"}, "secure"),
        ({"network": {"rules": {"*": []}}}, "rules"),
        ({"network": {"egressProxy": {"address": "a.test"}}}, "egressProxy"),
        ({"network": {"exposeLocalhostPorts": False}}, "exposeLocalhostPorts"),
        ({"network": {"allowOut": ["a.test"]}}, "0.0.0.0/0"),
        ({"network": {"allowOut": ["Host.sbx.internal."], "denyOut": ["0.0.0.0/0"]}}, "cannot open"),
        ({"network": {"denyOut": ["a.test"]}}, "denyOut"),
        ({"network": {"denyOut": "0.0.0.0/0"}}, "denyOut"),
        ({"network": {"denyOut": ["192.0.2.1"] * 257}}, "256"),
        ({"network": {"maskRequestHost": "a\r\nX: y"}}, "maskRequestHost"),
        ({"allow_internet_access": "false"}, "allow_internet_access"),
        ({"timeout": -1}, "timeout"),
        ({"memoryMB": 0}, "memoryMB"),
        ({"envVars": {"A=B": "c"}}, "A=B"),
        ({"envVars": {"A": "b\0c"}}, "envVars"),
        ({"metadata": {"a=b": "c"}}, "metadata"),
        ({"metadata": {"a": "x" * 5000}}, "4096"),
        ({"templateID": None}, "templateID"),
    ]:
        answer = gateway.api("POST", "/v2/sandboxes", {"templateID": "base", **options})
        assert (answer.status, answer.json["code"]) == (400, 400) and cause in answer.json["message"], options
    for body in b"{", b"[]", b'{"templateID":"base","templateID":"host"}', b"[" * 100_000:
        assert gateway.api("POST", "/sandboxes", body).status == 400
    for path in "/v2/sandboxes?limit=0", "/v2/sandboxes?state=x", "/v2/sandboxes?team=a", "/api-keys":
        assert gateway.api("GET", path).status == 400
    assert tool("sbx-ls") == ""

    box = e2b.Sandbox.create()
    assert gateway.api("POST", f"/sandboxes/{box.sandbox_id}/snapshots", {"memory": True}).status == 400
    assert state_of(box.sandbox_id) == "running" and tool("fc-snap", "list") == ""


def test_everything_works_after_the_gateway_is_killed_and_restarted(gateway):
    box, paused = (
        e2b.Sandbox.create(),
        e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}),
    )
    command = box.commands.run("cat", background=True, stdin=True, timeout=0)
    watcher, url = box.files.watch_dir("."), box.download_url("f")
    paused.set_timeout(2)
    gateway.kill()
    inside(box.sandbox_id, "echo meanwhile >~/f")
    eventually(lambda: state_of(paused.sandbox_id) == "paused")
    gateway.start()

    again = box.commands.connect(command.pid)
    box.commands.send_stdin(command.pid, "still here")
    box.commands.close_stdin(command.pid)
    assert again.wait().stdout == "still here"
    assert "f" in [each.name for each in watcher.get_new_events()]
    assert gateway.request("GET", url.removeprefix(gateway.url)).data == b"meanwhile\n"
    assert paused.commands.run("echo awake").stdout == "awake\n"
    assert all(json.loads(line)["status"] < 400 for line in gateway.log.read_text().splitlines())


def reaches(box, host):
    return box.commands.run(f"curl -sm 20 http://{host}/ || true").stdout.startswith("site")


def test_network_rules_have_the_precedence_of_e2b(serve, internet):
    serve("--dns", "127.0.0.1:5353", "--allow-private", "10.77.0.0/24")
    hosts = ["pkg.test", "files.pkg.test", "10.77.0.1", "10.77.0.2", "inside.test", "10.88.0.1"]
    box = e2b.Sandbox.create()
    assert [host for host in hosts if reaches(box, host)] == hosts[:4]
    for rules, reached in [
        ({"deny_out": ["10.77.0.2"]}, ["pkg.test", "10.77.0.1"]),
        (
            {"deny_out": ["10.0.0.0/8"], "allow_out": ["10.77.0.2", "10.88.0.1"]},
            ["files.pkg.test", "10.77.0.2"],
        ),
        ({"deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["*.pkg.test", "inside.test"]}, ["files.pkg.test"]),
        ({"deny_out": [e2b.ALL_TRAFFIC]}, []),
        ({"allow_out": ["10.77.0.1"]}, hosts[:4]),
        ({"allow_internet_access": False, "allow_out": ["10.77.0.1"]}, ["10.77.0.1"]),
    ]:
        box.update_network(rules)
        (internet / "requests").write_text("")
        assert [host for host in hosts if reaches(box, host)] == reached, rules
        assert [line.split()[0] for line in (internet / "requests").read_text().splitlines()] == reached
    [child] = box.fork()
    assert [host for host in hosts if reaches(child, host)] == ["10.77.0.1"]
    assert child.get_info().network["allow_out"] == ["10.77.0.1"]
    assert not reaches(e2b.Sandbox.create(allow_internet_access=False), "10.77.0.1")
    assert not (internet / "canary").exists()


def test_no_client_opens_what_the_operator_denies(serve, internet, tmp_path):
    common = "--dns", "127.0.0.1:5353", "--allow-private", "10.77.0.0/24"
    serve(*common)
    older = [e2b.Sandbox.create(allow_internet_access=each).sandbox_id for each in (True, False)]
    (tmp_path / "policy").write_text("deny files.pkg.test\n")
    serve(*common, "--policy", tmp_path / "policy", "--resolve", "pinned.test=10.77.0.1")
    box = e2b.Sandbox.create(network={"deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["*"]})
    assert reaches(box, "pinned.test")
    [child], [closed] = (e2b.Sandbox.connect(each).fork() for each in older)
    for each in box, child:
        assert reaches(each, "pkg.test") and not reaches(each, "files.pkg.test")
    assert not reaches(closed, "pkg.test")
    assert "files" not in (internet / "requests").read_text()


def test_the_example_in_the_manual_works(tmp_path):
    tests = Path(__file__).parent.parent
    tool(
        "env",
        f"EXAMPLES={tmp_path}",
        "awk",
        "-f",
        tests / "support/examples.awk",
        tests / "../man/sbx-serve.8",
    )
    [script] = tmp_path.glob("*.sh")
    (tmp_path / "python3").symlink_to(sys.executable)
    printed = tool("env", "-C", tmp_path, f"PATH={tmp_path}:{os.environ['PATH']}", "sh", "-e", script)
    assert printed.splitlines() == [
        line[3:] for line in script.read_text().splitlines() if line.startswith("#> ")
    ]
    assert tool("sbx-ls") == ""


def test_the_log_says_once_that_a_stronger_provider_was_passed_over(serve, monkeypatch):
    monkeypatch.setenv("SBX_RUNSC", "/nonexistent")
    gateway = serve("-p", "auto")
    gateway.create()
    gateway.create()
    assert gateway.log.read_text().count("sbx-serve: using ns, not gvisor: SBX_RUNSC") == 1


def test_a_command_has_one_exit_in_the_history(box: e2b.Sandbox) -> None:
    with pytest.raises(e2b.CommandExitException):
        box.commands.run("for hidden in 1; do exit 3; done", envs={"A": "hidden"})
    history = tool("sbx-log", box.sandbox_id)
    command, end = [event for event in map(json.loads, history.splitlines()) if "pid" in event]
    assert command["event"] == "command" and command["command"].endswith("sh")
    assert (end["event"], end["pid"], end["exit_code"]) == ("exit", command["pid"], 3)
    assert "hidden" not in history
    tool("sbx-exec", "-s", box.sandbox_id, "--list")
    assert tool("sbx-log", box.sandbox_id) == history
