#!/bin/sh
# packages.sh prints the path of a tree with what this host lacks of Debian's Slurm. The packages are downloaded
# and unpacked into a cache once. Installing them would start daemons and add accounts.
set -eu
# shellcheck source=build-aux/common.sh
. "$(dirname "$0")/../../build-aux/common.sh"

cache=$(test_cache)
exec 9<"$cache"
flock 9

if [ ! -d "$cache/slurm" ]; then
	work=$(mktemp -d "$cache/new.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work"
	mkdir -p tree/usr/sbin
	apt-get --simulate --no-install-recommends install slurmctld slurmd slurm-client >plan
	awk '$1 == "Inst" { print $2 }' plan | xargs -r apt-get download -qq -o APT::Sandbox::User=root >&2
	find . -maxdepth 1 -name '*.deb' -print0 | xargs -0 -I {} dpkg-deb -x {} tree
	# update-alternatives would give the daemons their names.
	for program in tree/usr/sbin/*-wlm; do
		[ ! -e "$program" ] || ln -s "${program##*/}" "${program%-wlm}"
	done
	chmod -R a+rX tree
	mv tree "$cache/slurm"
fi
echo "$cache/slurm"
