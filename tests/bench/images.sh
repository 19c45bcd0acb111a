#!/bin/bash
# images.sh BUILD measures imports of a 1 GiB image, with 4 layers and 20,000 files. Each line is WORK, sbx's
# milliseconds, PEER, the peer's, and the target ratio. It needs 8 GiB in TMPDIR, and root for Docker's row.
#
# An import checks SHA-256 digests, and its files are on the disk when it ends. tar checks no digest and leaves
# its files in memory, so it is measured both alone and followed by "sync -f". Inputs are in the page cache.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
export PATH=$build/bin:$PATH:/usr/sbin SBX_PROVIDER=ns
# shellcheck source=build-aux/common.sh
. "$root/build-aux/common.sh"
# shellcheck source=tests/bench/timing.bash
. "$root/tests/bench/timing.bash"

images() { /usr/bin/python3 -IS "$root/tests/support/images.py" "$@"; }

make_images() {
	images tar 0.tar "f true mode=755 copy=$(command -v busybox)"
	for layer in 1 2 3 4; do images bulk $layer.tar usr/$layer 5000 $((256 << 20)); done
	images oci oci {0..4}.tar &
	images docker docker {0..4}.tar ref=sbx-bench:latest
	wait $!
	tar -C docker -cf saved.tar .
	rm -r docker
	manifest=$(jq -r '.manifests[0].digest[7:]' oci/index.json)
	mapfile -t compressed < <(jq -r '"oci/blobs/sha256/" + .layers[].digest[7:]' "oci/blobs/sha256/$manifest")
}

untar() { for layer; do tar -C tree -xf "$layer"; done; }

untar_and_sync() {
	timed "$1.tar" untar "${@:2}"
	sync -f tree
}

# round FORM SOURCE LAYER... What a run made is kept until the round's end, as removing it disturbs the next.
round() {
	mkdir tree
	sync
	timed "$1.import" /usr/bin/time -f %M -a -o peaks sbx-image import "$1" "$2"
	timed "$1.synced" untar_and_sync "$1" "${@:3}"
	mv tree "tree.$1"
}

make_images
for _ in 1 2 3; do
	round gzip oci "${compressed[@]}"
	round plain saved.tar {0..4}.tar
	if [ -n "${SBX_TEST_DOCKER_HOST-}" ]; then
		timed load docker load -i saved.tar
		docker rmi sbx-bench >/dev/null
	fi
	rm -rf tree.*
	sbx-image remove gzip plain >/dev/null
done
for form in gzip plain; do
	row "import 1 GiB $form" $form.import 'tar -x' $form.tar 1.5
	row "import 1 GiB $form" $form.import 'tar -x; sync' $form.synced 1.5
done
[ ! -e load.ms ] || row 'import 1 GiB plain' plain.import 'docker load' load 1

sbx-image import big saved.tar >/dev/null
sbx-image import tiny 0.tar >/dev/null
for _ in {1..101}; do
	for image in big tiny; do timed $image sbx-run -i $image -- /true; done
done
row 'start from 1 GiB' big 'from 2 MiB' tiny 1.1
sort -n peaks | awk 'END { printf "%-30s %8.1f MiB RSS  (target: under 64)\n", "import 1 GiB", $1 / 1024 }' >&2
