#!/bin/bash
# make.sh DIR
# For root: writes one of each thing that sbx stores into a new directory, with the tools on PATH. Run it once
# when a format changes, and never for a directory that exists: those stand for what users have.
#
# A guest's kernel cannot be kept here, so a machine's large parts are emptied, and only its metadata is real.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir "$1"
out=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export SBX_HOME=$work/home SBX_PROVIDER=ns

mkdir -p tree/etc
echo 'from the image' >tree/etc/text
chown 5:6 tree/etc/text
chmod 640 tree/etc/text
ln tree/etc/text tree/etc/hard
ln -s text tree/etc/soft
setfattr -n user.note -v kept tree/etc/text
truncate -s 1M tree/holes
echo end >>tree/holes
sbx-image import tiny tree

sbx-boot -i tiny --label team=a -e KEPT=yes --pids 77 -o id >sandbox
echo 'from the sandbox' | sbx-fs write -s "$(<sandbox)" saved
fc-snap save files <sandbox | sbx-ctl stop
fc-snap export files | gzip -9n >"$out/export.tar.gz"

python3 "$here/../support/images.py" tar layer.tar 'f etc/passwd "text=root:x:0:0::/root:/bin/sh\n"' \
	'f etc/group "text=root:x:0:\n"' 'd app'
python3 "$here/../support/images.py" oci layout layer.tar 'config={"WorkingDir":"/app","Entrypoint":["/absent"]}'
(
	export SBX_HOME=$work/other
	sbx-image import app layout
	sbx-boot -i app -o id >other.id
	echo 'from the sandbox' | sbx-fs write -s "$(<other.id)" saved
	fc-snap save oci <other.id | sbx-ctl stop
	fc-snap export oci | gzip -9n >"$out/oci-export.tar.gz"
)

sbx-pool fill warm -n 1 --from files -e POOLED=yes
sbx-pool take warm | sbx-ctl stop
echo '{"name":"done","argv":["/absent"]}' >"$out/jobs.jsonl"
sbx-batch --from files --results "$out/results.jsonl" "$out/jobs.jsonl" || true

sbx-image kernel "$("$here/../support/kernel.sh" cloud)"
jq -c '.source = "vmlinuz"' home/kernels/current/kernel.json >"$out/kernel.json"
sbx-boot -p qemu -i tiny --name nap --ttl 0 --label team=b | sbx-fs put "$(command -v busybox)" busybox |
	sbx-egress on --allow a.test
sbx-exec -s nap -- ./busybox wget -q http://b.test/ || true
fc-snap save -s nap memory | sbx-ctl pause
sbx-token derive nap -o token >"$out/token"
timeout 2 sbx-serve --listen 127.0.0.1:0 || true

truncate -s 0 home/snapshots/memory/data/* home/sandboxes/*/saved/data/*
rm -r home/kernels home/disks home/images/.store/*/*/disk.ext4
tar -C home --sort=name --numeric-owner --sparse --xattrs -cf - . | gzip -9n >"$out/home.tar.gz"
