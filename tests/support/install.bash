# shellcheck disable=SC2154 # common.bash sets ROOT

# make_here ARGUMENT... runs make in the source tree, on what is already built there.
make_here() {
	MAKEFLAGS='' make -s -C "$ROOT" --old-file=all "$@"
}
