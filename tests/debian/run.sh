#!/bin/bash
# run.sh RELEASE STEPS [PART...]
# For root: tries this tree on minimal roots of a Debian release, such as bookworm. The quick start always runs,
# with warnings as errors. STEPS is a list of:
#
#   tests  ./tests/run.sh PART... on that root
#   deb    the package built there, installed by apt on a second root with nothing recommended
#   boot   the same, and then that root in an emulated machine, for booted.bats
#
# The roots are kept, and used again, if SBX_TEST_ROOTS names a directory for them.
# shellcheck disable=SC2016 # quoted code is for the shell inside
set -euo pipefail
tree=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=build-aux/common.sh
. "$tree/build-aux/common.sh"
release=$1 steps=" $2 "
shift 2

[ "$EUID" = 0 ] || { echo "${0##*/}: making and entering the roots needs root" >&2 && exit 1; }
need_packages mmdebstrap debian-archive-keyring busybox-static e2fsprogs qemu-system-x86

work=$(mktemp -d /var/tmp/sbx-debian.XXXXXX)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP
builder=${SBX_TEST_ROOTS:-$work}/$release
target=$work/target

step() {
	printf '\n#### %s: %s\n' "$release" "$1"
}

# inside ROOT SCRIPT [ARGUMENT...]
inside() {
	"$tree/tests/package/enter.sh" "$1" bash -euo pipefail -c "$2" - "${@:3}" </dev/null
}

# make_root DIR makes the least that has apt, and lets it reach the registries as the host does.
make_root() {
	local main security sources
	main=$(apt_mirror Debian) security=$(apt_mirror Debian-Security)
	sources=("deb ${main:-http://deb.debian.org/debian} $release main")
	[ -z "$security" ] || sources+=("deb $security $release-security main")
	apt_settings >"$work/apt.conf"
	mmdebstrap --quiet --variant=apt --aptopt="$work/apt.conf" --dpkgopt=force-unsafe-io "$release" "$1" "${sources[@]}"
	cp /etc/hosts "$1/etc"
	[ ! -d /usr/local/share/ca-certificates ] || cp -RL /usr/local/share/ca-certificates "$1/usr/local/share"
	# The root shares the host's network, so no package may start its daemon.
	printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$1/usr/sbin/policy-rc.d"
}

APT_INSTALL='DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null'

try_package() {
	step 'make deb'
	inside "$builder" 'cd /src && . build-aux/common.sh && need_packages dpkg-dev && make -s deb WERROR=1'

	step 'the package on another root'
	make_root "$target"
	cp "$builder"/src/build/sbx_*.deb "$target/root/sbx.deb"
	inside "$target" "apt-get update -qq && $APT_INSTALL" /root/sbx.deb
	inside "$target" 'useradd --create-home ordinary'
	install "$tree/tests/package/installed.sh" "$target/usr/local/bin"
	inside "$target" 'export SBX_TEST_NO_MAN=1; installed.sh; runuser -l -w SBX_TEST_NO_MAN ordinary -c installed.sh'
}

try_booted() {
	step 'systemd and AppArmor in an emulated machine'
	inside "$target" "$APT_INSTALL" systemd-sysv linux-image-cloud-amd64 apparmor uidmap bats curl jq procps
	cp "$tree/tests/debian/booted.bats" "$target/root"
	cp "$tree/tests/debian/booted.service" "$target/etc/systemd/system"
	mke2fs -q -t ext4 -d "$target" "$work/disk" 4G >/dev/null
	# The first serial port is the kernel's console, and the second carries the output.
	timeout --foreground 1800 qemu-system-x86_64 -accel tcg -M q35 -cpu max,-erms,-fsrm -m 2048 -nodefaults \
		-display none -no-reboot -kernel "$target/vmlinuz" -initrd "$target/initrd.img" \
		-append 'root=/dev/vda rw console=ttyS0 panic=-1 quiet mitigations=off cryptomgr.notests systemd.wants=booted.service systemd.mask=getty.target' \
		-serial "file:$work/console" -serial stdio -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
		</dev/null | sed -u 's,\r$,,' | tee "$work/tap"
	grep -qx '# status 0' "$work/tap" || { tail -n 30 "$work/console" && return 1; }
}

step './examples/quickstart.sh'
[ -d "$builder" ] || make_root "$builder"
mkdir -p "$builder/src"
(cd "$tree" && source_files --others | tar --null -T - -cf -) | tar -C "$builder/src" -xf -
inside "$builder" 'cd /src && WERROR=1 ./examples/quickstart.sh'

[[ $steps != *' deb '* && $steps != *' boot '* ]] || try_package
[[ $steps != *' boot '* ]] || try_booted
if [[ $steps == *' tests '* ]]; then
	step "./tests/run.sh $*"
	inside "$builder" 'cd /src && WERROR=1 ./tests/run.sh "$@"' "$@"
fi
step passed
