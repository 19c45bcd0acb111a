"""bare_vm.py qemu|firecracker start|stream INIT

A minimal client, with no jail, disks or agent. It boots sbx's guest kernel to the trivial INIT, and prints the
milliseconds until its first output, or those that 256 MiB take to the guest and back.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

KERNEL = Path(os.environ["SBX_HOME"], "kernels/current")
ARGS = "console=ttyS0 panic=-1 loglevel=3 cryptomgr.notests i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd"
SIZE = 256 << 20


def make_initrd(init, modules):
    Path("tree").mkdir()
    shutil.copy(init, "tree/init")
    if modules:
        shutil.copytree(KERNEL / "modules", "tree/modules")
    subprocess.run("cd tree && find . | cpio --quiet -o -H newc >../initrd", shell=True, check=True)


def qemu(stream):
    kvm = bool({"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split())) and os.access(
        "/dev/kvm", os.W_OK
    )
    words = "-accel kvm -cpu host" if kvm else "-accel tcg,tb-size=128 -cpu max,-erms,-fsrm"
    words += (
        " -m 512 -nodefaults -display none -serial stdio -machine microvm,pit=on,pic=on,rtc=on -initrd initrd"
    )
    args = ARGS if kvm else ARGS + " tsc_early_khz=2600000"
    if stream:
        words += (
            " -chardev socket,id=port,path=link,server=on,wait=off -device virtio-serial-device,max_ports=2"
        )
        words += " -device virtserialport,chardev=port,nr=1"
        args += " -- serial"
    return ["qemu-system-x86_64", *words.split(), "-kernel", KERNEL / "vmlinux", "-append", args]


def firecracker(stream):
    source = {"kernel_image_path": str(KERNEL / "vmlinux"), "initrd_path": "initrd", "boot_args": ARGS}
    config = {"boot-source": source, "drives": [], "machine-config": {"vcpu_count": 1, "mem_size_mib": 512}}
    if stream:
        source["boot_args"] += " -- vsock"
        config["vsock"] = {"guest_cid": 3, "uds_path": "link"}
    Path("config").write_text(json.dumps(config))
    program = os.environ.get("SBX_FIRECRACKER") or "firecracker"
    return [program, "--no-api", "--level", "Error", "--config-file", "config"]


def echo(vsock):
    link = socket.socket(socket.AF_UNIX)
    link.connect("link")
    if vsock:
        link.sendall(b"CONNECT 1024\n")
        link.recv(64)
    else:
        time.sleep(1)  # until the guest has heard that the port is connected
    data, room, left = bytes(SIZE), bytearray(1 << 20), SIZE
    began = time.monotonic()
    threading.Thread(target=link.sendall, args=(data,)).start()
    while left > 0:
        left -= link.recv_into(room) or sys.exit("the guest hung up")
    return time.monotonic() - began


def main(vmm, work, init):
    stream = work == "stream"
    make_initrd(init, stream)
    argv = {"qemu": qemu, "firecracker": firecracker}[vmm](stream)
    began = time.monotonic()
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
        try:
            if not any(line.startswith(b"listening" if stream else b"up") for line in machine.stdout):
                sys.exit("the guest did not start")
            print(1000 * (echo(vmm == "firecracker") if stream else time.monotonic() - began))
        finally:
            machine.kill()


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    main(*sys.argv[1:])
