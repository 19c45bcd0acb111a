#!/bin/sh
# Keeps the server running. As on E2B, code runs as root, if sudo works on this provider.
if [ "$(id -u)" != 0 ] && sudo -n true 2>/dev/null; then
	exec sudo -n -E -H PATH="$PATH" "$0"
fi
while :; do
	python3 -E -s /opt/interpreter/server.py
	sleep 1
done
