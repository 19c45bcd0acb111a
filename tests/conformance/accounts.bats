#!/usr/bin/env bats
# The forms of USER.
# shellcheck disable=SC2016,SC2154 # quoted code is for the shell inside, and common.bash sets variables

load ../support/common
load ../support/images
load ../support/configs

@test "-u takes each form of USER as Docker does" {
	import_configured ''
	boot -i app
	need_separate_accounts
	for form in "${USER_FORMS[@]}"; do
		user=${form%|*}
		same "$(inside "$WHO" ${user:+-u "$user"})" "${form#*|}"
	done
	run -125 inside true -u absent
	run -125 inside true -u app:absent
}

@test "an image's USER has its own numbers and home, even without subordinate ids" {
	for form in 'app|1234 1235 /home/app' '1001|1001 0 /'; do
		import_configured "\"User\":\"${form%|*}\""
		boot -i app
		echo text | sbx-fs write -s "$id" put
		run -0 inside 'touch made; echo $(id -u) $(id -g) $HOME; stat -c "%u %g" . made put | uniq'
		same "${lines[0]}" "${form#*|}"
		same "${lines[*]:1}" "${lines[0]% *}"
		same "$(inside 'grep CapEff /proc/self/status' | cut -f 2)" 0000000000000000
	done
}
