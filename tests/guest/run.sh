#!/bin/sh
# run.sh TREE SCRIPT [ARGUMENT...] runs TREE/SCRIPT as root on Debian's stock kernel, in an emulated
# machine with no network, and passes on its output and status. The guest has a copy of TREE at /sbx,
# and this machine's /usr read-only. KVM is never used.
set -eu

tree=$1
shift
cache=${XDG_CACHE_HOME:-$HOME/.cache}/sbx-tests
modules='virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk netfs fscache
	9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4 overlay loop'

if [ "$(uname -m)" != x86_64 ] || ! command -v apt-get >/dev/null; then
	printf '1..1\nok 1 %s # skip the guest is made from Debian packages for x86-64\n' "$1"
	exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP

# The kernel is downloaded and unpacked, never installed.
package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
[ -n "$package" ] || { echo 'apt knows no linux-image-amd64: run apt-get update' >&2 && exit 1; }
kernel=$cache/$package
if [ ! -d "$kernel" ]; then
	mkdir -p "$cache" "$work/deb" "$work/kernel"
	(cd "$work/deb" && apt-get download -qq -o APT::Sandbox::User=root "$package" && dpkg-deb -x ./*.deb .)
	cp "$work"/deb/boot/vmlinuz-* "$work/kernel/vmlinuz"
	for module in $modules; do
		find "$work/deb" -name "$module.ko*" -exec cp {} "$work/kernel/$module" \;
	done
	mv "$work/kernel" "$kernel.$$"
	mv "$kernel.$$" "$kernel"
fi

mkdir -p "$work/initramfs/root" "$work/initramfs/dev"
cp "$(command -v busybox)" "$work/initramfs"
{
	echo '#!/busybox sh'
	for module in $modules; do
		[ -e "$kernel/$module" ] || continue
		cp "$kernel/$module" "$work/initramfs"
		echo "/busybox insmod /$module"
	done
	echo '/busybox mount -t devtmpfs dev /dev; /busybox mount -t ext4 /dev/vda /root'
	echo '/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 usr /root/usr'
	echo 'exec /busybox switch_root /root /sbx/tests/guest/init.sh'
} >"$work/initramfs/init"
chmod +x "$work/initramfs/init"
(cd "$work/initramfs" && find . | cpio --quiet -o -H newc >../initrd)

root=$work/root
mkdir -p "$root/etc" "$root/usr" "$root/proc" "$root/sys" "$root/dev" "$root/sbx"
mkdir -m 1777 "$root/tmp"
for dir in bin sbin lib lib64; do ln -s "usr/$dir" "$root/$dir"; done
cp -a /etc/alternatives /etc/ld.so.cache "$root/etc"
echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
echo 'root:x:0:' >"$root/etc/group"
touch "$root/etc/subuid" "$root/etc/subgid"
tar -C "$tree" --exclude ./tmp -cf - . | tar -C "$root/sbx" -xf -
chmod 755 "$root" "$root/sbx"
printf '%s\n' "$@" >"$root/command"
mke2fs -q -t ext4 -d "$root" "$work/disk" 8G >/dev/null

# The first serial port is the kernel's console, and the second carries the output.
timeout --foreground "${SBX_TEST_GUEST_SECONDS:-900}" qemu-system-x86_64 -accel tcg -M q35 -cpu max -smp 2 -m 1536 \
	-nodefaults -display none -no-reboot -kernel "$kernel/vmlinuz" -initrd "$work/initrd" \
	-append 'console=ttyS0 panic=-1 quiet mitigations=off' -serial "file:$work/console" -serial stdio \
	-drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
	-virtfs local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap </dev/null | tr -d '\r'

grep -q '^guest status 0' "$work/console" || { sed "/Kernel panic/q" "$work/console" | tail -n 30 | sed 's/^/# /' && exit 1; }
