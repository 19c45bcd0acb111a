"""Makes the archives that the image tests import, and lists trees.

tar OUT ENTRY...                 a layer or a root tarball
bulk OUT DIR FILES BYTES         a large layer, for benchmarks
oci|docker OUT LAYER... K=V...   an image, as a directory
list DIR FIRST_ID                a line for each file, with owners unless FIRST_ID is -

An ENTRY is "TYPE PATH [K=V...]", quoted as in a shell, with Python's escapes. TYPE is as in ls -l,
with f for a file and h for a hard link. Any other K than those of make_entry is an attribute.
"""

import codecs
import gzip
import hashlib
import io
import json
import os
import random
import shlex
import stat
import sys
import tarfile

TYPES = {
    "f": tarfile.REGTYPE,
    "d": tarfile.DIRTYPE,
    "l": tarfile.SYMTYPE,
    "h": tarfile.LNKTYPE,
    "p": tarfile.FIFOTYPE,
    "c": tarfile.CHRTYPE,
    "b": tarfile.BLKTYPE,
}
OCI = "application/vnd.oci.image."
HOST = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)


def unescape(text):
    return os.fsdecode(codecs.escape_decode(os.fsencode(text))[0])


def make_entry(text):
    kind, path, *pairs = map(unescape, shlex.split(text))
    given = dict(pair.split("=", 1) for pair in pairs)
    entry = tarfile.TarInfo(path)
    entry.type = TYPES[kind]
    entry.mode = int(given.pop("mode", "755" if kind == "d" else "644"), 8)
    entry.uid, entry.gid = map(int, given.pop("owner", "0:0").split(":"))
    entry.devmajor, entry.devminor = map(int, given.pop("device", "0:0").split(":"))
    entry.mtime = int(given.pop("time", "1000000000"))
    entry.linkname = given.pop("to", "")
    data = os.fsencode(given.pop("text", "")) + bytes(int(given.pop("zeros", "0")))
    if "copy" in given:
        with open(given.pop("copy"), "rb") as source:
            data = source.read()
    entry.size = len(data)
    entry.pax_headers = {
        key if key.startswith("SCHILY.") else "SCHILY.xattr." + key: value for key, value in given.items()
    }
    return entry, io.BytesIO(data)


def make_tar(out, *entries):
    with tarfile.open(out, "w", format=tarfile.PAX_FORMAT) as archive:
        for text in entries:
            archive.addfile(*make_entry(text))


def make_bulk(out, top, files, total):
    """As in real images, most files are small, a few hold most bytes, and gzip leaves about 40%."""
    rng = random.Random(top)
    words = [rng.randbytes(rng.randint(2, 14)) for _ in range(1500)]
    text = b"".join(rng.choices(words, k=1 << 20))
    weights = [rng.lognormvariate(0, 2.2) for _ in range(int(files))]
    scale = int(total) / sum(weights)
    with tarfile.open(out, "w") as archive:
        for number, weight in enumerate(weights):
            directory = f"{top}/{number // 200}/{number // 10}"
            if number % 10 == 0:
                archive.addfile(*make_entry(f"d {directory}"))
            entry, _ = make_entry(f"f {directory}/{number}")
            entry.size = int(weight * scale)
            at = rng.randrange(len(text))
            data = text[at : at + entry.size]
            while len(data) < entry.size:
                data += text[: entry.size - len(data)]
            archive.addfile(entry, io.BytesIO(data))


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def store(out, path, data):
    os.makedirs(os.path.dirname(f"{out}/{path}"), exist_ok=True)
    with open(f"{out}/{path}", "wb") as file:
        file.write(data if isinstance(data, bytes) else json.dumps(data).encode())
    return path


def blob(out, kind, data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    store(out, "blobs/" + digest(data).replace(":", "/"), data)
    return {"mediaType": OCI + kind, "digest": digest(data), "size": len(data)}


def parse_image(words):
    given = dict(word.split("=", 1) for word in words if "=" in word)
    layers = []
    for path in (word for word in words if "=" not in word):
        with open(path, "rb") as file:
            layers.append(file.read())
    config = {
        "architecture": given.get("architecture", HOST),
        "os": "linux",
        "config": json.loads(given.get("config", "{}")),
        "rootfs": {"type": "layers", "diff_ids": [given.get("diff_id", digest(x)) for x in layers]},
    }
    return given, layers, config


def earlier(path, otherwise):
    if not os.path.exists(path):
        return otherwise
    with open(path) as file:
        return json.load(file)


def make_oci(out, *words):
    """Adds to the layout, if there is one. platform=yes says the platform in the index too."""
    given, layers, config = parse_image(words)
    manifest = {
        "schemaVersion": 2,
        "mediaType": OCI + "manifest.v1+json",
        "config": blob(out, "config.v1+json", config),
        "layers": [blob(out, "layer.v1.tar+gzip", gzip.compress(x, 1, mtime=0)) for x in layers],
    }
    entry = blob(out, "manifest.v1+json", manifest)
    if "platform" in given:
        entry["platform"] = {"os": "linux", "architecture": config["architecture"]}
        entry["platform"].update({"variant": given["variant"]} if "variant" in given else {})
    index = earlier(f"{out}/index.json", {"schemaVersion": 2, "manifests": []})
    index["manifests"].append(entry)
    if "nest" in given:
        entry = blob(out, "index.v1+json", {**index, "mediaType": OCI + "index.v1+json"})
        index["manifests"] = [entry]
    entry["annotations"] = {"org.opencontainers.image.ref.name": given.get("ref", "latest")}
    store(out, "index.json", index)
    store(out, "oci-layout", {"imageLayoutVersion": "1.0.0"})


def make_docker(out, *words):
    """The form before Docker 25, in which a layer that repeats is a link."""
    given, layers, config = parse_image(words)
    paths = []
    for number, layer in enumerate(layers):
        paths.append(store(out, f"{number}{digest(layer)[8:]}/layer.tar", layer))
        if layers.index(layer) < number:
            os.remove(f"{out}/{paths[-1]}")
            os.symlink("../" + paths[layers.index(layer)], f"{out}/{paths[-1]}")
    name = store(out, digest(json.dumps(config).encode())[7:] + ".json", config)
    item = {"Config": name, "RepoTags": [given.get("ref", "test:latest")], "Layers": paths}
    store(out, "manifest.json", earlier(f"{out}/manifest.json", []) + [item])


def list_tree(top, first_id):
    os.chdir(top)
    first_names = {}
    paths = [f"{at}/{name}" for at, dirs, files in os.walk(".") for name in dirs + files]
    for path in sorted(paths):
        st = os.lstat(path)
        words = [ascii(path[1:]), stat.filemode(st.st_mode), str(int(st.st_mtime))]
        if first_id != "-":
            words.append(f"{st.st_uid - int(first_id)}:{st.st_gid - int(first_id)}")
        if stat.S_ISLNK(st.st_mode):
            words.append(ascii(os.readlink(path)))
        elif stat.S_ISREG(st.st_mode):
            with open(path, "rb") as file:
                words += [digest(file.read())[7:19], ascii(first_names.setdefault(st.st_ino, path))]
        for key in sorted(os.listxattr(path, follow_symlinks=False)):
            if key.startswith("user.") and key != "user.rootlesscontainers":
                words.append(f"{key}={os.getxattr(path, key)}")
        print(*words)


VERBS = {"tar": make_tar, "bulk": make_bulk, "oci": make_oci, "docker": make_docker, "list": list_tree}
VERBS[sys.argv[1]](*sys.argv[2:])
