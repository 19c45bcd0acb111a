#!/bin/bash
# dist.sh NAME DIR writes the source to DIR/NAME.tar.gz. Its bytes depend only on the files and the source's date.
set -euo pipefail
. build-aux/common.sh
tarball=$2/$1.tar.gz

mkdir -p "$2"
# shellcheck disable=SC2119 # only what git tracks
source_files | tar --null --files-from - --transform "s,^,$1/,S" --format=ustar --owner=0 --group=0 --numeric-owner \
	--mode=u+rw,go=rX,a-s --mtime="@$(source_date)" --hard-dereference -cf - | gzip -9n >"$tarball.new"
mv "$tarball.new" "$tarball"
echo "$tarball"
