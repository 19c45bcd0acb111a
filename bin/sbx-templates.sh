#!/bin/sh
# sbx-templates: sbx-build makes the images that E2B's SDKs ask for, from the Dockerfile that comes with sbx.
SBX_SELF=sbx-templates
. lib/shell/siblings.sh
. lib/shell/options.sh

SBX_KNOWN='base code-interpreter-v1 desktop'
SBX_NAMES='' SBX_MIRROR=''

help() {
	cat <<'END'
usage: sbx-templates [NAME...] [options]
Build the images that E2B's SDKs ask for: base, code-interpreter-v1 and desktop, or those named.
A build can reach Debian's mirror and PyPI. Other options go to sbx-build.

      --mirror URL  get Debian's packages there, and not from deb.debian.org
END
}

flag() { false; }

take() {
	case $1 in
	--mirror) SBX_MIRROR=$2 ;;
	*) return 1 ;;
	esac
}

operand() {
	for SBX_NAME in $SBX_KNOWN; do
		[ "$1" != "$SBX_NAME" ] || { SBX_NAMES="$SBX_NAMES $1" && return; }
	done
	usage "there is no template \"$1\": the names are $SBX_KNOWN"
}

main() {
	case $SBX_MIRROR in
	'') SBX_HOST=deb.debian.org ;;
	http://[!/]* | https://[!/]*) SBX_HOST=${SBX_MIRROR#*://} ;;
	*) usage '--mirror takes a URL, such as http://deb.debian.org/debian' ;;
	esac
	# The policy is part of a step's key in the cache, so with one policy the three share the layers of base.
	for SBX_NAME in ${SBX_NAMES:-$SBX_KNOWN}; do
		SBX_STAGE=$SBX_NAME
		[ "$SBX_NAME" != base ] || SBX_STAGE=base-template
		"$SBX_BIN/sbx-build" "$SBX_NAME" "$SBX_BIN/../share/sbx/images" --target "$SBX_STAGE" \
			--allow "${SBX_HOST%%/*}" --allow pypi.org --allow files.pythonhosted.org \
			--build-arg MIRROR="$SBX_MIRROR" "$@" || exit
	done
}

parse "$@"
