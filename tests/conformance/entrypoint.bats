#!/usr/bin/env bats
# An image's ENTRYPOINT and CMD.
# shellcheck disable=SC2016,SC2154 # quoted code is for the shell inside, and common.bash sets variables

load ../support/common
load ../support/images
load ../support/configs

@test "sbx-run runs ENTRYPOINT and CMD as Docker does" {
	for form in "${COMMAND_FORMS[@]:0:$(many 6 3)}"; do
		IFS='|' read -r config words printed <<<"$form"
		import_configured "$config"
		# shellcheck disable=SC2086 # several words
		same "$(sbx-run -i app ${words:+--entrypoint -- $words} </dev/null)" "$printed"
	done
}

@test "a command passes through the ENTRYPOINT only on request, also in clones, pools and batch jobs" {
	import_configured '"Entrypoint":["/show","first"],"Cmd":["usual"]'
	boot -i app
	same "$(inside '/show alone')" '/workspace [alone]'
	same "$(inside 'true' --entrypoint -w /bin)" '/bin [first][/bin/sh][-c][true]'
	same "$(sbx-exec --entrypoint -o stdout <<<"$id")" '/ [first][usual]'
	fc-snap save -s "$id" saved
	sbx-pool fill warm -n 1 --from saved
	same "$(sbx-run --pool warm </dev/null)" '/ [first][usual]'
	same "$(sbx-run --from saved --fs-root /home </dev/null)" '/home [first][usual]'
	run -1 --separate-stderr sbx-batch --from saved <<-'END'
		{"entrypoint":true}
		{"entrypoint":true,"argv":["own"]}
		{"cmd":["mistyped"]}
	END
	same "$(field '.stdout // .error.code' | paste -sd ,)" '/ [first][usual],/ [first][own],invalid'
}

@test "an image without ENTRYPOINT and CMD needs a command, and runs it as it is" {
	import_configured ''
	boot -i app
	run -125 sbx-exec -s "$id" --entrypoint </dev/null
	[[ $output == *'neither ENTRYPOINT nor CMD'* ]]
	same "$(sbx-exec -s "$id" --entrypoint -- /show alone </dev/null)" '/workspace [alone]'
}

@test "an image that was stored without its ENTRYPOINT runs as root, and names the remedy" {
	import_configured '"Entrypoint":["/show"]'
	jq -c 'del(.config.entrypoint, .config.cmd)' "$SBX_HOME/images/app/image.json" >earlier.json
	cp earlier.json "$SBX_HOME/images/app/image.json"
	boot -i app
	same "$(inside 'id -u')" 0
	run -125 inside 'touch ran' --entrypoint
	[[ $output == *'import or pull the image again'* ]]
	inside 'test ! -e ran && test ! -e /ran'
}
