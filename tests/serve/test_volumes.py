"""Volumes, their files, and sandboxes that have them."""

import io
import os
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from gateway import IS_VM, tool


@pytest.fixture
def volume(gateway, monkeypatch):
    monkeypatch.setenv("E2B_VOLUME_API_URL", gateway.url)
    made = e2b.Volume.create("data")
    yield made
    tool("sbx-ctl", "stop", "--all")
    e2b.Volume.destroy(made.volume_id)
    assert tool("sbx-volume", "list") == ""


def test_files_are_written_read_listed_changed_and_removed(volume):
    data = os.urandom(3 << 20)
    entry = volume.write_file("/a b+é/c/data", io.BytesIO(data), force=True, mode=0o600)
    assert (entry.path, entry.size, entry.mode, entry.uid) == ("/a b+é/c/data", len(data), 0o600, 1000)
    assert e2b.Volume.connect(volume.volume_id).read_file(entry.path, format="bytes") == data
    volume.write_file("empty", "", uid=7, gid=8)
    assert volume.read_file("/empty") == ""
    with pytest.raises(e2b.VolumeException, match="exists already"):
        volume.write_file("/empty", data)
    assert volume.get_info("/empty").size == 0
    entry = volume.write_file("/empty", "full", force=True)
    assert (entry.uid, entry.gid, entry.size) == (7, 8, 4)
    entry = volume.update_metadata("/empty", gid=9, mode=0o755)
    assert (entry.uid, entry.gid, entry.mode) == (7, 9, 0o755)

    assert volume.make_dir("/d", mode=0o700).mode == volume.make_dir("/d", force=True).mode == 0o700
    with pytest.raises(e2b.VolumeException, match="exists already"):
        volume.make_dir("/d")
    for call in (volume.make_dir, volume.list, volume.remove, volume.read_file, volume.update_metadata):
        with pytest.raises(e2b.NotFoundException):
            call("/no/such")
    assert [(each.path, each.type.value) for each in volume.list("/", depth=2)] == [
        ("/a b+é", "directory"),
        ("/a b+é/c", "directory"),
        ("/d", "directory"),
        ("/empty", "file"),
    ]
    volume.remove("/a b+é")
    with pytest.raises(e2b.VolumeException, match="root"):
        volume.remove("/d/..")
    assert [each.name for each in volume.list("/")] == ["d", "empty"]


def test_a_sandbox_has_the_files_and_its_links_lead_nowhere_else(volume, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("the host's")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: volume.write_file(f"/in/{n}", f"file {n}\n", force=True), range(4)))
    box = e2b.Sandbox.create(volume_mounts={"/mnt/v": volume})
    assert box.get_info().volume_mounts == [{"name": "data", "path": "/mnt/v"}]
    box.commands.run(
        f"cd /mnt/v && cat in/* >in/all && ln -s {canary} host && ln -s ../../../../etc/passwd up"
        f" && ln -s {tmp_path} dir && ln -s in/all near && mkfifo pipe"
    )
    with pytest.raises(e2b.VolumeException, match="in use"):
        e2b.Volume.destroy(volume.volume_id)
    if IS_VM:
        with pytest.raises(e2b.VolumeException, match="cannot be reached now"):
            volume.list("/")
        box.kill()
    assert volume.read_file("/near") == "".join(f"file {n}\n" for n in range(4))
    assert volume.get_info("/host").target == str(canary)
    for path in ("/host", "/up", "/dir/canary", "/../../etc/passwd", str(canary)):
        with pytest.raises(e2b.NotFoundException):
            volume.read_file(path)
    for path in ("/host", "/dir/canary"):
        with pytest.raises((e2b.NotFoundException, e2b.VolumeException)):
            volume.write_file(path, "a client's", force=True)
        with pytest.raises(e2b.NotFoundException):
            volume.update_metadata(path, mode=0o777)
    with pytest.raises(e2b.VolumeException, match="not a regular file"):
        volume.read_file("/pipe")
    assert canary.read_text() == "the host's" and canary.stat().st_mode & 0o777 != 0o777


def test_a_volume_is_only_for_its_team_and_its_token(gateway, volume, other_key):
    volume.write_file("/mine", "mine")
    theirs = e2b.Volume.create("data", api_key=other_key)
    assert [each.volume_id for each in e2b.Volume.list(api_key=other_key)] == [theirs.volume_id]
    assert (
        gateway.request("GET", f"/volumes/{volume.volume_id}", None, {"X-API-Key": other_key}).status == 404
    )
    assert not e2b.Volume.destroy(volume.volume_id, api_key=other_key)
    for headers in ({}, {"Authorization": f"Bearer {theirs.token}"}, {"X-API-Key": gateway.key}):
        for route in ("GET file", "PUT file", "GET dir", "POST dir", "GET path", "PATCH path", "DELETE path"):
            method, kind = route.split()
            path = f"/volumecontent/{volume.volume_id}/{kind}?path=/mine"
            assert gateway.request(method, path, "{}", headers).status == 401
    assert e2b.Volume.destroy(theirs.volume_id, api_key=other_key)
    with pytest.raises(e2b.NotFoundException):
        theirs.list("/")
    for name in ("data", volume.volume_id, tool("sbx-volume", "list", "-o", "name")):
        with pytest.raises(e2b.SandboxException, match="not found"):
            e2b.Sandbox.create(volume_mounts={"/v": name}, api_key=other_key)

    porter = tool("sbx-ls", "-o", "id")
    assert e2b.Sandbox.list().next_items() == []
    assert gateway.api("POST", f"/v2/sandboxes/{porter}/connect", {}).status == 404
    assert volume.read_file("/mine") == "mine"


def test_bad_names_and_places_are_refused(gateway, volume):
    for name, status in (("data", 409), ("../x", 400), ("", 400), (None, 400)):
        assert gateway.api("POST", "/volumes", {"name": name}).status == status
    for path in ("v", "/", "/proc/v", "/a/../b", "/a:ro", "/a:/b"):
        body = {"templateID": "base", "volumeMounts": [{"name": "data", "path": path}]}
        answer = gateway.api("POST", "/v2/sandboxes", body)
        assert answer.status == 400 and "volumeMounts" in answer.json["message"], path
    assert tool("sbx-ls") == "" and len(e2b.Volume.list()) == 1
