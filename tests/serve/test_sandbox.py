"""Commands, terminals and files, through the Python SDKs. These run on every provider."""

import io
import os
import random
import urllib.request

import e2b
import pytest
from gateway import IS_VM, PROVIDER, eventually, inside, state_of, tool


def is_async(box):
    return hasattr(box, "inner")


def test_commands_give_output_status_and_errors(sdk):
    box = sdk.create(envs={"A": "sandbox", "B": "sandbox"})
    done = box.commands.run("echo $A $B $E2B_SANDBOX_ID $PWD; echo 'é' >&2", envs={"B": "own"})
    assert (done.stdout, done.stderr) == (f"sandbox own {box.sandbox_id} /home/user\n", "é\n")
    assert box.commands.run("id -un; pwd", user="root", cwd="../tmp").stdout == "root\n/tmp\n"
    assert box.commands.run("(sleep 0.3; echo late) &").stdout == "late\n"
    count = 50_000 if IS_VM else 500_000
    assert box.commands.run(f"seq {count}").stdout.split() == [str(n + 1) for n in range(count)]
    with pytest.raises(e2b.CommandExitException) as failure:
        box.commands.run("exit 3")
    assert (failure.value.exit_code, failure.value.error) == (3, "exit status 3")
    with pytest.raises(e2b.InvalidArgumentException, match="/missing"):
        box.commands.run("true", cwd="/missing")
    with pytest.raises(e2b.AuthenticationException, match="nobody-here"):
        box.commands.run("true", user="nobody-here")
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 1000", timeout=1)
    eventually(lambda: box.commands.list() == [])


def test_a_background_command_takes_input_and_outlasts_its_connection(box):
    first = box.commands.run("wc -c", background=True, stdin=True, envs={"K": "v"}, cwd="/tmp")
    [listed] = box.commands.list()
    assert (listed.pid, listed.args[-1], listed.envs, listed.cwd) == (first.pid, "wc -c", {"K": "v"}, "/tmp")
    assert inside(box.sandbox_id, f"kill -0 {first.pid} && echo there") == "there"
    first.disconnect()
    listeners = [box.commands.connect(first.pid) for _ in range(2)]
    box.commands.send_stdin(first.pid, "x" * 300_000)
    box.commands.close_stdin(first.pid)
    assert [each.wait().stdout.strip() for each in listeners] == ["300000"] * 2

    sleeper = box.commands.run("sleep 1000", background=True)
    with pytest.raises(e2b.InvalidArgumentException, match="not open"):
        box.commands.send_stdin(sleeper.pid, "x")
    assert box.commands.kill(sleeper.pid)
    with pytest.raises(e2b.CommandExitException) as failure:
        sleeper.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")
    assert not box.commands.kill(sleeper.pid)


def test_a_terminal_is_typed_into_and_resized(box):
    seen = []
    terminal = box.pty.create(e2b.PtySize(24, 80), **({"on_data": seen.append} if is_async(box) else {}))
    # Before each prompt, readline reads the size and writes it back, which would undo a resize in between.
    box.pty.send_stdin(terminal.pid, b": >/tmp/prompted; read -r _; stty size; echo $((6*7)); exit\n")
    eventually(lambda: box.files.exists("/tmp/prompted"))
    box.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=111))
    box.pty.send_stdin(terminal.pid, b"\n")
    terminal.wait(**({} if is_async(box) else {"on_pty": seen.append}))
    assert b"31 111\r\n42\r\n" in b"".join(seen)


def test_a_terminal_passes_on_what_a_filter_still_holds(box):
    seen = []
    terminal = box.pty.create(e2b.PtySize(24, 80), **({"on_data": seen.append} if is_async(box) else {}))
    box.pty.send_stdin(terminal.pid, b"exec busybox sh -c 'exec > >(sleep 0.6; cat); echo $((6*7))th'\n")
    terminal.wait(**({} if is_async(box) else {"on_pty": seen.append}))
    assert b"42th" in b"".join(seen)


def test_files_go_in_and_out_by_every_kind_of_upload(box):
    data = random.Random(1).randbytes(300_000) + b"\r\n--"
    for number, options in enumerate([{}, {"use_octet_stream": True}, {"gzip": True}]):
        written = box.files.write(
            f"new dir/é+{number}%.bin", io.BytesIO(data) if options else data, **options
        )
        assert written.path == f"/home/user/new dir/é+{number}%.bin"
        assert box.files.read(written.path, format="bytes") == data
    many = box.files.write_files([{"path": name, "data": name[1:]} for name in ("a", "bb", "c", "d\\e")])
    assert [box.files.read(each.path) for each in many] == ["", "b", "", "\\e"]
    assert inside(box.sandbox_id, "cd; stat -c %U 'new dir' bb; cat bb") == "user\nuser\nb"

    url = box.upload_url("signed.txt", use_signature_expiration=600)
    urllib.request.urlopen(
        urllib.request.Request(url, b"signed", {"Content-Type": "application/octet-stream"})
    )
    assert urllib.request.urlopen(box.download_url("signed.txt")).read() == b"signed"
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("missing")
    with pytest.raises(e2b.InvalidArgumentException, match="directory"):
        box.files.read("new dir")


def test_files_are_listed_described_moved_and_removed(box):
    assert box.files.make_dir("top/deep") and not box.files.make_dir("~/top")
    box.files.write("top/deep/file", "four")
    box.commands.run("ln -s deep/file top/link; ln -s gone top/broken; touch top/$'\\xff'")
    assert [each.name for each in box.files.list("top", depth=2)] == [
        "broken",
        "deep",
        "file",
        "link",
        "\ufffd",
    ]
    link = box.files.get_info("top/link")
    assert (link.symlink_target, link.size, link.mode) == ("/home/user/top/deep/file", 4, 0o644)
    moved = box.files.rename("top/deep/file", "other/name")
    assert (moved.path, moved.owner, moved.group) == ("/home/user/other/name", "user", "user")
    assert moved.permissions == "-rw-r--r--"
    with pytest.raises(e2b.InvalidArgumentException):
        box.files.list("other/name")
    for _ in range(2):
        box.files.remove("top")
    assert not box.files.exists("top") and box.files.exists("other")


def test_a_file_has_the_metadata_of_its_last_upload(box):
    if PROVIDER == "gvisor":
        with pytest.raises(e2b.InvalidArgumentException, match="not supported"):
            box.files.write("f", "x", metadata={"Author": "me"})
        assert not box.files.exists("f")
        return
    assert box.files.write("f", "x", metadata={"Author": "me"}).metadata == {"author": "me"}
    assert box.files.get_info("f").metadata == {"author": "me"}
    box.files.write("f", "y")
    assert not box.files.get_info("f").metadata


def test_a_watcher_sees_changes_below_a_directory(box):
    box.files.make_dir("w/sub")
    events = []
    handle = box.files.watch_dir(
        "w", *([events.append] if is_async(box) else []), recursive=True, include_entry=True
    )

    def saw(kind):
        events.extend([] if is_async(box) else handle.get_new_events())
        return [each for each in events if (each.name, each.type.value) == ("sub/f", kind)]

    box.files.write("w/sub/f", "x")
    assert eventually(lambda: saw("write"))[0].entry.path == "/home/user/w/sub/f"
    box.commands.run("rm w/sub/f")
    eventually(lambda: saw("remove"))
    assert len(saw("create")) == 1
    handle.stop()
    with pytest.raises(e2b.FileNotFoundException):
        box.files.watch_dir("missing", *([events.append] if is_async(box) else []))


def test_root_makes_a_file_for_the_user_but_follows_no_link_of_the_workload(box):
    if tool("sbx-ls", box.sandbox_id, "-o", "accounts") == "shared":
        pytest.skip("this user has no subordinate ids")
    box.files.write("/app/src/main.py", "x")
    assert inside(box.sandbox_id, "stat -c %U /app /app/src/main.py") == "user\nuser"
    box.commands.run("ln -s /etc/passwd file; ln -s /etc dir")
    for path in ("file", "dir/passwd", "dir/new/name"):
        with pytest.raises(e2b.SandboxException, match="Permission denied"):
            box.files.write(path, "planted")
    assert inside(box.sandbox_id, "grep -c planted /etc/passwd; ls -d /etc/new 2>/dev/null; true") == "0"


def test_a_sandbox_pauses_by_itself_and_wakes_for_a_request(sdk, gateway):
    box = sdk.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    server = box.commands.run(
        "echo hello >index.html; exec busybox httpd -f -p 8000", background=True, timeout=0
    )
    host = {"Host": box.get_host(8000)}
    eventually(lambda: gateway.request("GET", "/", headers=host).status == 200)
    server.disconnect()
    box.set_timeout(1)
    eventually(lambda: state_of(box.sandbox_id) == "paused")
    assert not box.is_running()
    assert gateway.request("GET", "/", headers=host).data == b"hello\n"
    assert box.pause()
    assert [each.pid for each in box.commands.list()] == [server.pid]


def test_forks_and_snapshots_have_the_files_and_their_own_identity(sdk):
    parent = sdk.create(envs={"A": "kept"}, metadata={"who": "parent"})
    parent.files.write("f", "before")
    [child] = parent.fork()
    snapshot = parent.create_snapshot()
    clone = sdk.create(snapshot.snapshot_id, metadata={"other": "clone"})
    parent.files.write("f", "after")
    for each in (child, clone):
        assert (
            each.commands.run("echo $(cat f) $A $E2B_SANDBOX_ID").stdout == f"before kept {each.sandbox_id}\n"
        )
    assert [each.get_info().metadata for each in (child, clone)] == [{"who": "parent"}, {"other": "clone"}]
    assert clone.kill() and sdk.delete_snapshot(snapshot.snapshot_id)
    assert not os.path.exists(os.environ["SBX_HOME"] + "/snapshots/" + snapshot.snapshot_id)
