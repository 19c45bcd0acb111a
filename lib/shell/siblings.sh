# shellcheck shell=sh
# Sets SBX_BIN to the directory of the other tools. The build puts this file in place of the line that reads it.
SBX_BIN=${0%/*}
if [ ! -x "$SBX_BIN/sbx-exec" ]; then
	SBX_BIN=$(readlink -f -- "$0")
	SBX_BIN=${SBX_BIN%/*}
fi
