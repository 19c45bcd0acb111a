"""Teams' quotas, and admission by what the host has."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import e2b
import pytest
from gateway import IS_VM, eventually, inside, state_of, tool

MIB, GIB = 1 << 20, 1 << 30
# Harbor's E2B environment waits for its turn if a RateLimitException has these words.
CROWDED = "maximum number of concurrent"


def ask(client, **options):
    return client.api("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 300, **options})


def post(client, box, verb, **body):
    return client.api("POST", f"/sandboxes/{box['sandboxID']}/{verb}", body)


def crowded(answer, cause):
    assert answer.status == 429 and CROWDED in answer.json["message"], answer.data
    return cause in answer.json["message"]


def at_once(call, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return sorted(each.status for each in pool.map(call, items))


def count(state):
    return len(tool("sbx-ls", "--state", state, "-o", "id").split())


def test_running_sandboxes_are_limited_however_they_come_to_run(gateway, team):
    made = team("--sandboxes", "2")
    client = gateway.with_key(made["key"])
    asleep = client.create(autoResume={"enabled": True})
    assert post(client, asleep, "pause").status == 204
    assert at_once(lambda _: ask(client), range(6)) == [201] * 2 + [429] * 4
    running = client.api("GET", "/sandboxes").json

    for answer in (
        ask(client),
        post(client, running[0], "fork"),
        post(client, asleep, "connect"),
        post(client, asleep, "resume"),
        post(client, asleep, "resume", memory=False),
        gateway.envd(asleep, "POST", "/process.Process/List", {}),
        gateway.request("GET", "/", headers={"Host": f"8000-{asleep['sandboxID']}.localhost"}),
    ):
        assert crowded(answer, "quota of running sandboxes")
    assert post(client, running[0], "fork", count=3).status == 400
    with pytest.raises(e2b.RateLimitException, match=CROWDED):
        e2b.Sandbox.create(api_key=made["key"])
    assert (count("running"), state_of(asleep["sandboxID"])) == (2, "paused")
    assert tool("sbx-ls", asleep["sandboxID"], "-o", "processes_gone") == ""
    assert post(client, running[0], "connect").status == 200 and ask(gateway).status == 201

    tool("sbx-key", "quota", made["team"], "--sandboxes", "3")
    assert at_once(lambda _: gateway.envd(asleep, "POST", "/process.Process/List", {}), range(6)) == [200] * 6
    assert ask(client).status == 429
    tool("sbx-key", "quota", made["team"], "--sandboxes", "unlimited")
    assert ask(client).status == 201


def test_a_slow_start_holds_up_no_other_team(gateway, team):
    slow, other = (gateway.with_key(team("--sandboxes", n)["key"]) for n in "12")
    tool("sbx-build", "slow", "-f", "-", stdin='FROM default\nLABEL sbx.ready="false"')
    same = {"Idempotency-Key": "same"}
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(slow.api, "POST", "/v2/sandboxes", {"templateID": "slow"}, **same)
        children = "pgrep", "-P", str(gateway.process.pid), "-f", "sbx-boot.*--ttl"
        starting = int(eventually(lambda: tool(*children, check=False).stdout))
        try:
            second = pool.submit(ask, slow)
            time.sleep(0.3)
            assert at_once(lambda _: ask(other), range(6)) == [201] * 2 + [429] * 4 and not second.done()
            assert other.api("POST", "/v2/sandboxes", {"templateID": "base"}, **same).status == 429
            assert not first.done()
        finally:
            os.kill(starting, signal.SIGTERM)
        assert first.result().status != 201 and second.result().status == 201
    tool("sbx-image", "remove", "slow")


def test_pauses_and_resumes_at_once_keep_to_their_quotas(gateway, team):
    made = team("--paused", "3")
    client = gateway.with_key(made["key"])
    boxes = [client.create() for _ in range(5)]
    assert at_once(lambda box: post(client, box, "pause"), boxes) == [204] * 3 + [429] * 2
    assert (count("running"), count("paused")) == (2, 3)
    tool("sbx-key", "quota", made["team"], "--sandboxes", "3")
    assert at_once(lambda box: post(client, box, "connect"), boxes) == [200, 200, 201, 429, 429]
    assert (count("running"), count("paused")) == (3, 2)


def test_a_sandbox_that_pauses_by_itself_has_its_place_from_the_start(gateway, team):
    client = gateway.with_key(team("--paused", "1")["key"])
    plain, pausing = client.create(), client.create(autoPause=True)
    for answer in ask(client, autoPause=True), post(client, pausing, "fork"), post(client, plain, "pause"):
        assert crowded(answer, "paused")
    assert post(client, pausing, "timeout", timeout=0).status == 204
    eventually(lambda: state_of(pausing["sandboxID"]) == "paused")
    assert (count("running"), count("paused")) == (1, 1)
    assert client.api("DELETE", f"/sandboxes/{pausing['sandboxID']}").status == 204
    assert post(client, plain, "pause").status == 204


def test_memory_counts_the_limits_of_running_sandboxes_also_from_pools_and_snapshots(gateway, team):
    client = gateway.with_key(team("--memory", "700M")["key"])
    box = client.create(memoryMB=400)
    saved = post(client, box, "snapshots").json["snapshotID"]
    image = tool("sbx-ls", box["sandboxID"], "-o", "image")
    tool("sbx-pool", "fill", "warm", "-n", "1", "-i", image, "--memory", "400M")
    for options in {"memoryMB": 301}, {"templateID": saved}, {"templateID": "warm"}:
        assert crowded(ask(client, **options), "quota of memory")
    assert crowded(post(client, box, "fork"), "quota of memory")
    never = ask(client, memoryMB=701)
    assert never.status == 400 and "700 MiB" in never.json["message"]
    assert count("running") == 1 and ask(client, memoryMB=300).status == 201
    assert post(client, box, "pause").status == 204 and ask(client, templateID="warm").status == 201
    assert crowded(post(client, box, "connect"), "quota of memory")


def test_the_default_limit_that_counts_is_the_providers(gateway, team):
    made = team("--memory", "600M" if IS_VM else "3G")
    client = gateway.with_key(made["key"])
    box = client.create()
    assert crowded(ask(client), "quota of memory")
    assert post(client, box, "pause").status == 204 and post(client, box, "connect").status == 201
    assert crowded(ask(client), "quota of memory")
    assert set(tool("sbx-log", box["sandboxID"], "-o", "team").split()) == {made["team"]}


def test_disk_counts_paused_sandboxes_too_and_needs_a_limit(serve, team):
    key = team("--disk", "1G")["key"]
    client = serve("--disk", "400M").with_key(key)
    box, _ = client.create(), client.create()
    assert post(client, box, "pause").status == 204
    assert crowded(ask(client), "quota of disk") and post(client, box, "connect").status == 201
    assert "has no limit" in ask(serve("--disk", "0").with_key(key)).json["message"]
    assert count("running") == 2


def test_snapshots_need_room_on_disk_and_take_it(serve, team):
    client = serve("--disk", "64M").with_key(team("--disk", "130M")["key"])
    box = client.create()
    if IS_VM:
        pytest.skip("a machine's snapshot needs room for its memory too")
    inside(box["sandboxID"], "head -c 4000000 /dev/urandom >/var/filler", user="root")
    saved = post(client, box, "snapshots").json["snapshotID"]
    refused = post(client, box, "snapshots")
    assert refused.status == 507 and "quota of disk" in refused.json["message"]
    assert len(tool("fc-snap", "list").splitlines()) == 1 and crowded(ask(client), "quota of disk")
    assert client.api("DELETE", f"/templates/{saved}").status == 204 and ask(client).status == 201


def test_volumes_need_room_on_disk_and_their_files_are_in_the_teams_history(gateway, team, monkeypatch):
    monkeypatch.setenv("E2B_VOLUME_API_URL", gateway.url)
    made = team("--disk", "5G")
    client, before = gateway.with_key(made["key"]), len(tool("sbx-log").splitlines())
    assert at_once(lambda name: client.api("POST", "/volumes", {"name": name}), "abcd") == [
        201,
        201,
        507,
        507,
    ]
    volumes = client.api("GET", "/volumes").json
    assert len(volumes) == len(tool("sbx-volume", "list").splitlines()) == 2
    e2b.Volume.connect(volumes[0]["volumeID"], api_key=made["key"]).write_file("/f", "x")
    assert set(tool("sbx-log", "-o", "team").split()[before:]) == {made["team"]}
    assert b"team." not in gateway.api("GET", "/metrics").data
    assert [client.api("DELETE", f"/volumes/{each['volumeID']}").status for each in volumes] == [204, 204]


def test_no_call_lets_a_sandbox_outrun_its_lifetime(gateway, team):
    made = team("--lifetime", "100s")
    client = gateway.with_key(made["key"])

    def end():
        return datetime.fromisoformat(
            client.api("GET", f"/sandboxes/{box['sandboxID']}").json["endAt"]
        ).timestamp()

    box = client.create(timeout=10, autoResume={"enabled": True})
    latest = time.time() + 100
    for refused in ask(client, timeout=101), post(client, box, "fork", timeout=101):
        assert refused.status == 400 and "lifetime is 100 s" in refused.json["message"]
    assert count("running") == 1
    time.sleep(2)
    for verb, key in ("timeout", "timeout"), ("connect", "timeout"), ("refreshes", "duration"):
        assert post(client, box, "timeout", timeout=30).status == 204 and end() < latest - 20
        assert post(client, box, verb, **{key: 3600}).status < 300 and latest - 20 < end() < latest + 1
    for resume in (
        lambda: post(client, box, "connect", timeout=3600),
        lambda: post(client, box, "resume", timeout=3600),
        lambda: gateway.envd(box, "POST", "/process.Process/List", {}),
    ):
        assert post(client, box, "pause").status == 204 and resume().status < 300
        assert (
            post(client, box, "timeout", timeout=3600).status == 204 and latest < end() <= time.time() + 100
        )
    assert (
        post(client, box, "pause").status == 204 and post(client, box, "resume", timeout=3600).status == 201
    )
    assert end() <= time.time() + 100

    tool("sbx-key", "quota", made["team"], "--lifetime", "1s")
    assert post(client, box, "timeout", timeout=3600).status == 204
    eventually(lambda: state_of(box["sandboxID"]) == "")


def test_ten_large_sandboxes_are_not_admitted_and_many_small_ones_are(serve, other_key):
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    if total < 8 * GIB:
        pytest.skip("the host has less than 8 GiB")
    # Each has set aside over half of what this factor allows.
    gateway, large = serve("--overcommit", "0.1"), (2 * GIB + total // 19) // MIB
    if "the host's memory" in ask(gateway, memoryMB=large).json.get("message", ""):
        pytest.skip("half of the host's memory is in use, or out of this cgroup's reach")
    assert at_once(lambda _: ask(gateway.with_key(other_key), memoryMB=large), range(9)) == [429] * 9
    assert crowded(ask(gateway, memoryMB=large), "the host's memory") and count("running") == 1
    assert ask(gateway, memoryMB=total // MIB).status == 400
    small = range(min(total // (2 * GIB) + 2, 16))
    assert set(at_once(lambda _: ask(gateway), small)) == {201}
    assert ask(serve(), memoryMB=large).status == 201


def test_large_disks_must_fit_the_hosts(serve, home):
    size = 10 * GIB + shutil.disk_usage(home).free * 6 // 1000
    gateway = serve("--overcommit", "0.01", "--disk", f"{size // MIB}M")
    assert at_once(lambda _: ask(gateway), range(3)) == [201, 429, 429]
    assert crowded(ask(gateway), "the host's disk") and count("running") == 1


@pytest.fixture
def cgroup():
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = next((Path("/sys/fs/cgroup/memory" + path) for _, names, path in lines if names == "memory"), None)
    if own is None or not os.access(own, os.W_OK):
        pytest.skip("there is no writable v1 cgroup for memory; tests/unit/team.c reads one of v2")
    outer = own / f"sbx-test-{os.getpid()}"
    (outer / "inner").mkdir(parents=True)
    yield outer
    tool("sbx-ctl", "stop", "--all")

    def removed():
        for group in outer / "inner", outer:
            if tool("rmdir", group, check=False).returncode != 0 and group.exists():
                return False
        return True

    eventually(removed)


def test_the_gateways_own_cgroup_is_its_host(cgroup, serve):
    gateway = serve()
    (cgroup / "memory.limit_in_bytes").write_text(str(60 * MIB))
    (cgroup / "inner/cgroup.procs").write_text(str(gateway.process.pid))
    assert crowded(ask(gateway), "the host's free memory") and count("running") == 0
    # There is room for few starts at a time, so the others wait.
    (cgroup / "memory.limit_in_bytes").write_text(str(256 * MIB))
    assert at_once(lambda _: ask(gateway), range(8)) == [201] * 8
    tool("sbx-ctl", "stop", "--all")
    (cgroup / "memory.limit_in_bytes").write_text(str(GIB))
    assert at_once(lambda _: ask(gateway, memoryMB=2048 + 600), range(3)) == [201, 429, 429]
    assert "1024 MiB" in ask(gateway, memoryMB=4096).json["message"]
    assert ask(gateway).status == 201 and count("running") == 2
