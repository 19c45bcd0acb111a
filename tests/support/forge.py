"""forge.py ARCHIVE CODE prints an exported snapshot, changed by Python code that may edit meta and call add."""

import json
import sys
import tarfile

extra = []


def entry(info, data):
    info.size = len(data)
    return info.tobuf(tarfile.PAX_FORMAT) + data + bytes(-len(data) % 512)


def add(name, link=None, hard=None, device=None, size=7):
    info = tarfile.TarInfo(name)
    if link or hard:
        info.type, info.linkname = tarfile.SYMTYPE if link else tarfile.LNKTYPE, link or hard
    elif device:
        info.type, (info.devmajor, info.devminor) = tarfile.BLKTYPE, device
    extra.append(entry(info, b"x" * size if info.isreg() else b""))


def main(path, code):
    with open(path, "rb") as file, tarfile.open(fileobj=file) as archive:
        first = archive.next()
        scope = {"meta": json.load(archive.extractfile(first)), "add": add}
        rest = archive.offset
        archive.getmembers()
        file.seek(rest)
        body = file.read(archive.offset - rest)
    exec(code, scope)
    head = entry(tarfile.TarInfo(first.name), json.dumps(scope["meta"]).encode())
    sys.stdout.buffer.writelines([head, body, *extra, bytes(1024)])


main(*sys.argv[1:])
