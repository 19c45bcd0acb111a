#!/bin/sh
# images.sh BUILD [NAME...] runs sbx-templates in a state directory among the tests' downloads, and prints its path.
# Debian comes from the host's mirror, with the host's own roots of trust. That needs root.
set -eu
# shellcheck source=build-aux/common.sh
. "$(dirname "$0")/../../build-aux/common.sh"
PATH=$(cd "$1/bin" && pwd):$PATH
shift
export SBX_HOME
SBX_HOME=$(test_cache)/templates
[ -d "$SBX_HOME" ] || mkdir -m 700 "$SBX_HOME"
mirror=$(apt_mirror Debian)

if ! sbx-image list -o name | grep -qx bookworm; then
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	apt_settings >"$work/apt.conf"
	mkdir "$work/ca-certificates"
	[ ! -d /usr/local/share/ca-certificates ] || cp -RL /usr/local/share/ca-certificates "$work"
	mmdebstrap --quiet --variant=apt --include=passwd --aptopt="$work/apt.conf" --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/man/*' --customize-hook="copy-in $work/ca-certificates /usr/local/share" \
		--format=tar bookworm - "deb $mirror bookworm main" >"$work/image.tar"
	sbx-image import bookworm "$work/image.tar" >&2
fi

# A mirror or a cache may have a private address.
for host in "$(echo "$mirror" | cut -d / -f 3)" pypi.org files.pythonhosted.org; do
	for address in $(getent ahostsv4 "${host%:*}" | awk '$2 == "STREAM" { print $1 }'); do
		set -- "$@" --allow-private "$address"
	done
done
sbx-templates --mirror "$mirror" --build-arg DEBIAN=bookworm "$@" >&2
echo "$SBX_HOME"
