#!/bin/sh
# run.sh TREE SCRIPT [ARGUMENT...] runs TREE/SCRIPT as root on Debian's stock kernel, in an emulated
# machine with no network, and passes on its output and status. The guest has a copy of TREE at /sbx,
# and this machine's /usr read-only. This machine's KVM is never used.
set -eu

tree=$1
shift
modules='virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk netfs fscache
	9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4 overlay loop fuse irqbypass kvm rng-core ccp kvm-amd'
# A guest of this guest cannot enable AVX, as the emulator misreports the size of its state. GNU cksum uses it even so
# wherever it finds PCLMULQDQ.
processor=max,-erms,-fsrm,-pclmulqdq

work=$(mktemp -d)
emulator=''
trap '[ -z "$emulator" ] || kill "$emulator"; rm -rf "$work"' EXIT
trap 'exit 130' INT TERM HUP

kernel=$("$tree/tests/support/kernel.sh" generic)
find "${kernel%/boot/*}" -name '*.ko*' >"$work/modules"

mkdir -p "$work/initramfs/root" "$work/initramfs/dev"
cp "$(command -v busybox)" "$work/initramfs"
{
	echo '#!/busybox sh'
	for module in $modules; do
		file=$(grep -m 1 "/$module\.ko" "$work/modules") || continue
		xz -dcf "$file" >"$work/initramfs/$module"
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
for wanted in /etc/alternatives /etc/ld.so.cache /etc/java-* /etc/python3* /etc/ssl/certs; do
	mkdir -p "$root${wanted%/*}"
	[ ! -e "$wanted" ] || cp -a "$wanted" "$root$wanted"
done
echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
echo 'root:x:0:' >"$root/etc/group"
echo '127.0.0.1 localhost' >"$root/etc/hosts"
touch "$root/etc/subuid" "$root/etc/subgid"
tar -C "$tree" --exclude ./tmp --exclude './sdk/node*' -cf - . | tar -C "$root/sbx" -xf -
chmod 755 "$root" "$root/sbx"
printf '%s\n' "$@" >"$root/command"

# The first serial port is the kernel's console, and the second carries the output. Fails if the emulator has frozen,
# as it now and then does under nested virtualisation: the guest then no longer writes its heartbeat.
run_guest() {
	rm -f "$work/disk"
	mke2fs -q -t ext4 -d "$root" "$work/disk" 8G >/dev/null || exit
	: >"$work/console"
	timeout 3600 qemu-system-x86_64 -accel tcg -M q35 -cpu "$processor" -smp "${SBX_TEST_GUEST_CPUS:-2}" -m 4096 \
		-nodefaults -display none -no-reboot -kernel "$kernel" -initrd "$work/initrd" \
		-append 'console=ttyS0 panic=-1 quiet mitigations=off cryptomgr.notests' \
		-serial "file:$work/console" -serial "file:$work/output" -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe" \
		-virtfs local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap </dev/null &
	emulator=$! frozen=0
	while kill -0 "$emulator" 2>/dev/null; do
		[ -n "$(find "$work/console" -mmin -5)" ] || { frozen=1 && kill "$emulator"; }
		sleep 0.5
	done
	emulator=''
	return "$frozen"
}

for _ in 1 2 3; do
	run_guest && break
	echo "# the emulator froze after $(grep -c '^ok' "$work/output") tests had passed"
	! grep -q '^not ok' "$work/output" || break
done
sed 's,\r$,,' "$work/output"
grep -q '^guest status 0' "$work/console" || { sed '/^heartbeat/d; /Kernel panic/q' "$work/console" | tail -n 30 | sed 's/^/# /' && exit 1; }
