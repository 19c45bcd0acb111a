# A test's own directory is closed to the ids of sandboxes and images, so a file there would be safe with or
# without a guard.

# Sets $victim to a directory with one "file", which any id could read and change if a name led there.
make_victim() {
	victim=$(mktemp -d "$TMPDIR/victim.XXXXXX")
	echo kept >"$victim/file"
	chmod -R a+rwX "$victim"
}

victim_is_whole() { [ "$(ls -A "$victim")$(cat "$victim/file")$(stat -c %h%a "$victim/file")" = filekept1666 ]; }

teardown() {
	[ -z "${victim-}" ] || rm -r "$victim"
	common_teardown
}
