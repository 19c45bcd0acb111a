"""Pauses that keep only files, how long they are kept, metrics and logs."""

import datetime
import json
import os

import e2b
import pytest
from e2b.api.client.models import SandboxLogs, SandboxLogsV2Response
from gateway import IS_VM, PROVIDER, eventually, state_of, tool

BOOT_ID = "cat /proc/sys/kernel/random/boot_id || true"


@pytest.mark.parametrize("way", ["pause", "timeout", "resume"])
def test_only_files_are_kept_by_a(gateway, way):
    lifecycle = {"on_timeout": {"action": "pause", "keep_memory": False}}
    box = e2b.Sandbox.create(envs={"A": "b"}, lifecycle=lifecycle if way == "timeout" else None)
    box.commands.run("sleep 1000", background=True, timeout=0)
    before = box.commands.run(f"echo kept >~/f; {BOOT_ID}").stdout
    assert len(box.connect(on_resume="reboot").commands.list()) == 1
    if way == "timeout":
        box.set_timeout(1)
        eventually(
            lambda: gateway.api("GET", f"/sandboxes/{box.sandbox_id}").json.get("pauseMode") == "filesystem"
        )
    else:
        assert box.pause(keep_memory=way == "resume")
    mode = gateway.api("GET", f"/sandboxes/{box.sandbox_id}").json["pauseMode"]
    assert mode == ("full" if way == "resume" else "filesystem")
    box.connect(on_resume="reboot" if way == "resume" else "restore")
    assert box.commands.list() == []
    assert box.commands.run("cat ~/f; echo $A").stdout == "kept\nb\n"
    assert box.commands.run(BOOT_ID).stdout != before or PROVIDER in ("gvisor", "docker")


def test_traffic_does_not_resume_a_sandbox_that_has_only_files(gateway):
    box = e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    box.pause(keep_memory=False)
    with pytest.raises(e2b.SandboxException):
        box.commands.run("true")
    assert state_of(box.sandbox_id) == "paused"
    box.connect().pause()
    assert box.commands.run("echo awake").stdout == "awake\n"


def test_by_the_clock_running_sandboxes_are_sampled_and_paused_ones_expire(gateway, home):
    brief = {"on_timeout": "pause", "paused_retention": 1}
    running, expiring, dormant, spared = (e2b.Sandbox.create(lifecycle=brief) for _ in range(4))
    spared.set_paused_retention(None)
    spared.pause()
    assert gateway.api("GET", f"/sandboxes/{spared.sandbox_id}").json["expiresAt"] is None
    expiring.set_paused_retention(3600)
    expiring.pause()
    end = datetime.datetime.fromisoformat(
        gateway.api("GET", f"/sandboxes/{expiring.sandbox_id}").json["expiresAt"]
    )
    assert 3000 < (end - datetime.datetime.now(datetime.UTC)).total_seconds() <= 3600
    expiring.set_paused_retention(1)
    dormant.pause(keep_memory=False)
    eventually(lambda: state_of(expiring.sandbox_id) == state_of(dormant.sandbox_id) == "")
    assert (state_of(running.sandbox_id), state_of(spared.sandbox_id)) == ("running", "paused")

    samples = home / "metrics" / running.sandbox_id
    eventually(lambda: samples.exists() and samples.stat().st_size > 0)
    running.pause()
    gateway.kill()
    gateway.start()
    assert running.get_metrics()[0].disk_total > 0


def test_metrics_count_shared_memory_once_and_keep_a_history(gateway, other_key):
    made = gateway.create(memoryMB=256)
    box, idle = e2b.Sandbox.connect(made["sandboxID"]), e2b.Sandbox.create()
    first = box.get_metrics()[0]
    program = 'import os, time\nx = b"x" * (64 << 20)\nfor _ in range(8): os.fork() or time.sleep(1000)\nwhile x: pass'
    box.commands.run(f"/usr/bin/python3 -c '{program}'", background=True)
    eventually(lambda: tool("sbx-ls", "--stats", box.sandbox_id, "-o", "stats.processes") == "9")
    eventually(lambda: (now := box.get_metrics()[-1]).mem_used > 64 << 20 and now.cpu_used_pct > 0)
    history = box.get_metrics()
    assert history[0] == first and history[-1].mem_used < 128 << 20 and history[-1].mem_total == 256 << 20
    assert box.get_metrics(end=datetime.datetime.now() - datetime.timedelta(hours=1)) == []

    path = f"/sandboxes/metrics?sandbox_ids={box.sandbox_id},{idle.sandbox_id},{'a' * 20},../x"
    latest = gateway.api("GET", path).json["sandboxes"]
    assert set(latest) == {box.sandbox_id, idle.sandbox_id}
    assert latest[idle.sandbox_id]["memUsed"] < 64 << 20 < latest[box.sandbox_id]["memUsed"]
    assert gateway.request("GET", path, None, {"X-API-Key": other_key}).json == {"sandboxes": {}}


def test_the_processors_that_are_reported_are_the_limit(gateway):
    for options, cpus in (({}, 1 if IS_VM else min(2, os.cpu_count())), ({"cpuCount": 1}, 1)):
        box = e2b.Sandbox.connect(gateway.create(**options)["sandboxID"])
        for each in (box, *box.fork()):
            record = json.loads(tool("sbx-ls", each.sandbox_id))
            assert each.get_info().cpu_count == record["limits"]["cpus"] == cpus
            assert record["held_by"]["cpus"] in ("cgroup", "machine")
        if not IS_VM:
            quota = "cd /sys/fs/cgroup; cat cpu.max || cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us"
            time, period = map(int, box.commands.run(quota).stdout.split())
            assert time == cpus * period


def test_the_log_has_a_sandboxs_events(gateway):
    box, _ = e2b.Sandbox.create(), e2b.Sandbox.create()
    box.commands.run("true")
    box.pause()
    box.connect()

    def events(query=""):
        answer = gateway.api("GET", f"/v2/sandboxes/{box.sandbox_id}/logs?{query}")
        return [each.fields["event"] for each in SandboxLogsV2Response.from_dict(answer.json).logs]

    assert events() == ["start", "command", "exit", "pause", "resume"]
    assert events("limit=2") == ["start", "command"]
    assert events("limit=2&direction=backward") == ["resume", "pause"]
    assert events("search=exit_code%3D0") == ["exit"]
    assert (
        events("level=warn") == events("cursor=9999999999999") == events("cursor=1&direction=backward") == []
    )
    old = SandboxLogs.from_dict(gateway.api("GET", f"/sandboxes/{box.sandbox_id}/logs?start=1").json)
    assert json.loads(old.logs[0].line)["message"] == old.log_entries[0].message
    assert gateway.api("GET", f"/v2/sandboxes/{box.sandbox_id}/logs?level=loud").status == 400


def test_another_team_reaches_none_of_this(gateway, other_key):
    box = e2b.Sandbox.create()
    for method, path, body in [
        ("GET", "/sandboxes/{}/logs", None),
        ("GET", "/v2/sandboxes/{}/logs", None),
        ("GET", "/sandboxes/{}/metrics", None),
        ("PUT", "/sandboxes/{}/paused-retention", {"pausedRetentionSeconds": 1}),
    ]:
        answer = gateway.request(method, path.format(box.sandbox_id), body, {"X-API-Key": other_key})
        assert answer.status == 404
    assert gateway.api("GET", f"/sandboxes/{box.sandbox_id}").json["pausedRetentionSeconds"] is None
