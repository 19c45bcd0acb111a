# For the suites that import images.
# shellcheck disable=SC2016,SC2154 # quoted code is for the shell inside, and common.bash and bats' "run" set variables

images() { /usr/bin/python3 -IS "$ROOT/tests/support/images.py" "$@"; }

# shell_layer OUT [ENTRY...] makes a layer with BusyBox, whose shell finds its other commands by itself.
shell_layer() {
	images tar "$1" 'd bin' "f bin/busybox mode=755 copy=$(command -v busybox)" 'l bin/sh to=busybox' "${@:2}"
}

# Prints the entries for this host's sudo, which lets everybody in.
sudo_entries() {
	local file programs=(/usr/bin/sudo /usr/libexec/sudo/sudoers.so /lib/*/security/pam_permit.so)
	for file in $(ldd "${programs[@]}" | grep -oE '/[^ :]+' | sort -u); do
		echo "f $file copy=$file mode=$(stat -Lc %a "$file" | sed 's/644/755/')"
	done
	printf '%s\n' 'f etc/sudoers mode=440 "text=ALL ALL=(ALL) NOPASSWD: ALL\n"'
	printf '%s\n' 'f etc/pam.d/sudo "text=auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n"'
}

tree_of() { image-parts usual "$1"; }

# with_power COMMAND... runs it with power over the files of images.
with_power() {
	if [ "$EUID" = 0 ]; then
		"$@"
	elif grep -q "^$(id -un):" /etc/subuid; then
		unshare --map-auto --map-root-user "$@"
	else
		unshare --map-root-user "$@"
	fi
}

# listing DIR describes each file. Only root can compare owners, which count from the directory's.
listing() {
	local first=-
	[ "$EUID" != 0 ] || first=$(stat -c %u "$1")
	with_power /usr/bin/python3 -IS "$ROOT/tests/support/images.py" list "$1" "$first"
}

# names_in IMAGE prints its paths on one line.
names_in() {
	with_power find "$(tree_of "$1")" -mindepth 1 -printf '%P\n' | LC_ALL=C sort | paste -sd ' '
}

# The versions in the store, with those that have no name.
stored_images() { ls -A "$SBX_HOME/images/.store"; }

# refused CODE PATTERN ARGUMENT... asserts that this import fails so, and that it leaves nothing.
refused() {
	local before
	before=$(stored_images 2>/dev/null || true)
	run -1 --separate-stderr sbx-image import refused "${@:3}"
	[[ $output == *'"code":"'$1'"'* && $stderr == *$2* ]] || {
		echo "expected $1 and $2, but got $output" >&2
		return 1
	}
	[[ ! -L $SBX_HOME/images/refused && $(stored_images) == "$before" ]]
}

# import_varied NAME imports layers with all that an export must carry over, and commits one more on ns.
import_varied() {
	shell_layer 1.tar 'd home mode=700 owner=1234:1235' 'f home/locked mode=0 text=secret owner=1234:5' \
		'f setid mode=6755 owner=7:8 user.k=v' 'h twin to=setid' 'l link to=setid owner=9:9' 'f far owner=100000:100001' \
		'p fifo' "f 'odd\\xff\\n name'" "f $(printf 'long%.0s' {1..40})" 'f gone/file' 'f renewed/old' 'f swapped/file' 'd app'
	images tar 2.tar 'f .wh.gone' 'f swapped text=file' 'f home/more owner=1234:6'
	images tar none.tar
	images oci varied 1.tar none.tar 2.tar none.tar \
		'config={"Env":["A=b c"],"WorkingDir":"/app","User":"0:0","Labels":{"k":"v"},"Shell":["/bin/sh"],
			"Entrypoint":["/bin/sh","-c"],"Cmd":["echo $A $PWD"]}'
	sbx-image import varied varied >/dev/null
	sbx-boot -p ns -i varied | sbx-exec -c 'rm -r /renewed && mkdir /renewed && echo new >/renewed/new' |
		sbx-image commit "$1" | sbx-ctl stop >/dev/null
}
