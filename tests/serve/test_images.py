"""A template that is an OCI image."""

import pathlib
import shutil
import sys

from gateway import tool

IMAGES = pathlib.Path(__file__).parent.parent / "support/images.py"


def test_an_image_without_a_user_runs_as_root_and_has_the_account_user_too(sdk, tmp_path):
    bash = ["/bin/bash", *(word for word in tool("ldd", "/bin/bash").split() if word[0] == "/")]
    entries = [f"f {path} mode=755 copy={path}" for path in bash]
    entries += [f"f bin/stat mode=755 copy={shutil.which('busybox')}", "d app", "d root"]
    entries += ["f etc/passwd text=root:x:0:0::/root:/bin/bash", "f etc/group text=root:x:0:"]
    tool(sys.executable, IMAGES, "tar", tmp_path / "layer", *entries)
    tool(sys.executable, IMAGES, "oci", tmp_path / "oci", tmp_path / "layer", 'config={"WorkingDir":"/app"}')
    tool("sbx-image", "import", "app", tmp_path / "oci")

    box = sdk.create("app")
    assert box.commands.run(": >made; echo $UID $PWD $(/bin/stat -c %u .)").stdout == "0 /app 0\n"
    assert box.files.write("note", "text", user="user").path == "/home/user/note"
    assert box.commands.run("echo $UID $HOME $(<~/note)", user="user").stdout == "1000 /home/user text\n"
