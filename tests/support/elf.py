"""elf.py x86|riscv|LOADER writes a tiny program to stdout: for that processor, or a native one with that loader."""

import struct
import sys

BASE = 0x8048000


def x86() -> bytes:
    """Exits with 0 through the 32-bit system call."""
    code = b"\xb8\x01\0\0\0\x31\xdb\xcd\x80"
    size = 84 + len(code)
    header = struct.pack("<16sHHIIIIIHHH6x", b"\x7fELF\1\1\1", 2, 3, 1, BASE + 84, 52, 0, 0, 52, 32, 1)
    return header + struct.pack("<8I", 1, 0, BASE, BASE, size, size, 5, 4096) + code


def wide(machine: int, loader: bytes) -> bytes:
    header = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 2, machine, 1, BASE, 64, 0, 0, 64, 56, 2)
    size = len(loader) + 1
    interpreter = struct.pack("<II6Q", 3, 4, 176, BASE + 176, BASE + 176, size, size, 1)
    load = struct.pack("<II6Q", 1, 5, 0, BASE, BASE, 176 + size, 176 + size, 4096)
    return header + interpreter + load + loader + b"\0"


kind = sys.argv[1]
sys.stdout.buffer.write(x86() if kind == "x86" else wide(243 if kind == "riscv" else 62, kind.encode()))
