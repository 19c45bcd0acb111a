# shellcheck disable=SC2154 # common.bash sets ROOT

need_tree() {
	[[ -f $ROOT/Makefile && -w $ROOT/build ]] || skip 'this copy of the tree cannot be built'
}

# make_here ARGUMENT... runs make in the source tree, on what is already built there.
make_here() {
	MAKEFLAGS='' make -s -C "$ROOT" --old-file=all "$@"
}
