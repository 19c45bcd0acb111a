#!/bin/sh
# runsc.sh prints the path of the newest release of runsc that Debian has in any suite. Of several builds of it,
# that of the most stable suite is taken. It is unpacked into a cache, which is renewed after a week.
set -eu
# shellcheck source=build-aux/common.sh
. "$(dirname "$0")/../../build-aux/common.sh"

cache=$(test_cache)
exec 9<"$cache"
flock 9

if [ -z "$(find "$cache" -maxdepth 1 -name runsc -mtime -7)" ]; then
	work=$(mktemp -d "$cache/new.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	mirror=$(apt_mirror Debian)
	cd "$work"
	mkdir -p lists/partial
	apt() {
		command "$@" -o Dir::Etc::SourceList="$work/sources" -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$work/lists" \
			-o Dir::Cache="$work" -o Dir::State::Status=/dev/null -o Acquire::Languages=none -o APT::Sandbox::User=root
	}
	for suite in stable stable-backports testing unstable experimental; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done >sources
	apt apt-get update -qq >&2
	# A more stable suite has a lower revision of the same release.
	versions=$(apt apt-cache madison runsc | awk '{ print $3 }' | sort -V)
	newest=$(echo "$versions" | sed -n '$s/-[^-]*$//p')
	[ -n "$newest" ] || { echo "no suite of $mirror has runsc" >&2 && exit 1; }
	apt apt-get download -qq "runsc=$(echo "$versions" | grep -F -m 1 "$newest-")" >&2
	dpkg-deb -x ./*.deb tree
	touch tree
	rm -rf "$cache/runsc"
	mv tree "$cache/runsc"
fi
echo "$cache/runsc/usr/bin/runsc"
