#!/usr/bin/env bats
# The manual's examples for the browser and the desktop, which every account must be able to run.

load ../support/common
load ../support/examples

@test "the examples of sbx-browser and sbx-desktop work" {
	for program in chromium Xtigervnc openbox xdotool scrot; do
		command -v $program >/dev/null || skip "$program is not installed"
	done
	run_examples "$ROOT/man/sbx-browser.1"
	run_examples "$ROOT/man/sbx-desktop.1"
}
