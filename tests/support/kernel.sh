#!/bin/sh
# kernel.sh cloud|generic prints the path of that Debian kernel's vmlinuz. The package is downloaded and
# unpacked into a cache once, and never installed.
set -eu
# shellcheck source=build-aux/common.sh
. "$(dirname "$0")/../../build-aux/common.sh"

cache=$(test_cache)
choices=linux-image-amd64
[ "$1" = generic ] || choices='linux-image-6.12-cloud-amd64 linux-image-cloud-amd64'
exec 9<"$cache"
flock 9

if [ ! -d "$cache/$1/boot" ]; then
	for choice in $choices; do
		package=$(apt-cache depends "$choice" 2>/dev/null | awk '$1 == "Depends:" { print $2; exit }')
		[ -z "$package" ] || break
	done
	[ -n "$package" ] || { echo "apt knows none of $choices: run apt-get update" >&2 && exit 1; }
	work=$(mktemp -d "$cache/new.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	(cd "$work" && apt-get download -qq -o APT::Sandbox::User=root "$package" && dpkg-deb -x ./*.deb tree) >&2
	mv "$work/tree" "$cache/$1"
fi
echo "$cache/$1"/boot/vmlinuz-*
