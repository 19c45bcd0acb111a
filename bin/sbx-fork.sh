#!/bin/sh
# sbx-fork: copies of a sandbox as it is now. One process saves and restores, so that the snapshot in
# between needs no name, and nothing is left of it however this ends.
SBX_BIN=${0%/*}
if [ ! -x "$SBX_BIN/fc-snap" ]; then
	SBX_BIN=$(readlink -f -- "$0")
	SBX_BIN=${SBX_BIN%/*}
fi
exec "$SBX_BIN/fc-snap" fork "$@"
