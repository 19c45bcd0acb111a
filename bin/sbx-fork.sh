#!/bin/sh
# sbx-fork: copies of a sandbox as it is now. One process saves and restores, so that the snapshot in
# between needs no name, and nothing is left of it however this ends.
. lib/shell/siblings.sh
exec "$SBX_BIN/fc-snap" fork "$@"
