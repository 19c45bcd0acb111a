#!/bin/sh
# install.sh install|uninstall, with the settings of install.mk in the environment. Both go through one list.
set -eu
action=$1
umask 022

case $DESTDIR$BINDIR in \~*) echo "the shell left the ~ in $DESTDIR$BINDIR: write \$HOME" >&2 && exit 1 ;; esac

# Installed files name these two.
case $BINDIR in /*) ;; *) BINDIR=$PWD/$BINDIR ;; esac
case $DATADIR in /*) ;; *) DATADIR=$PWD/$DATADIR ;; esac

# place PATH COMMAND... runs the command with the full path added, or removes that file.
place() {
	path=$DESTDIR$1
	shift
	rm -f -- "$path"
	[ "$action" = uninstall ] || { mkdir -p -- "${path%/*}" && "$@" "$path"; }
}

# fill MODE SOURCE PATH
fill() {
	BINDIR=$BINDIR DATADIR=$DATADIR awk -f packaging/fill.awk "$2" >"$3"
	chmod "$1" -- "$3"
}

# program SOURCE PATH
program() {
	if [ -L "$1" ]; then
		cp -P -- "$@"
	elif [ "$(head -c 2 "$1")" = '#!' ]; then
		install -m 755 -- "$@"
	else
		install -m 755 --strip --strip-program="$STRIP" -- "$@"
	fi
}

for name in $PROGRAMS; do
	place "$BINDIR/$name" program "$B/bin/$name"
	place "$BASHDIR/$name" ln -s -- sbx.bash
done
# The tools find these by their own place, so the tree can be moved. One in BINDIR would come first.
helpers=$BINDIR/../libexec/sbx
for name in $LIBEXEC; do
	rm -f -- "$DESTDIR$BINDIR/$name" "$DESTDIR$BASHDIR/$name"
	place "$helpers/$name" program "$B/bin/$name"
done
# sbx-templates finds these by its own place too.
recipes=$BINDIR/../share/sbx
for file in examples/images/Dockerfile examples/images/interpreter/*; do
	[ -f "$file" ] || continue
	if [ -x "$file" ]; then mode=755; else mode=644; fi
	place "$recipes/${file#examples/}" install -m "$mode" -- "$file"
done
for page in man/*.[1-8]; do
	place "$MANDIR/man${page##*.}/${page#man/}" install -m 644 -- "$page"
done

place "$BASHDIR/sbx.bash" fill 644 packaging/completion/sbx.bash
place "$ZSHDIR/_sbx" fill 644 packaging/completion/sbx.zsh
place "$DATADIR/sbx/complete" fill 755 packaging/completion/complete.sh
place "$DATADIR/sbx/usage.awk" fill 644 packaging/completion/usage.awk
place "$UNITDIR/sbx-serve.service" fill 644 packaging/systemd/sbx-serve.service
place "$DATADIR/sbx/supervise" fill 755 packaging/systemd/supervise.sh
place "$DATADIR/sbx/apparmor" fill 644 packaging/sbx.apparmor

for document in README.md CHANGELOG.md LICENSE; do
	place "$DOCDIR/$document" install -m 644 -- "$document"
done
# The quick start builds the source tree, so it stays there.
find examples -type f ! -name quickstart.sh ! -name '*.pyc' | while IFS= read -r example; do
	if [ -x "$example" ]; then mode=755; else mode=644; fi
	place "$DOCDIR/$example" fill "$mode" "$example"
done

if [ "$action" = uninstall ]; then
	for own in "$helpers" "$recipes" "$DATADIR/sbx" "$DOCDIR"; do
		[ ! -d "$DESTDIR$own" ] || find "$DESTDIR$own" -type d -empty -delete
	done
fi
