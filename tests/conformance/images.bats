#!/usr/bin/env bats
# One import serves every provider.
# shellcheck disable=SC2016,SC2154 # quoted code is for the shell inside, and common.bash sets variables

load ../support/common
load ../support/images

accounts=('f etc/passwd "text=root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\n"'
	'f etc/group "text=root:x:0:\napp:x:1234:\n"')

@test "an image's ENV, WORKDIR, USER and owners apply, and it can be replaced while it runs" {
	shell_layer base.tar "${accounts[@]}" 'd home/app mode=700 owner=1234:1234' 'd app' 'f app/data text=old' \
		'h app/same to=app/data'
	images oci app base.tar 'config={"Env":["A=image","B=image","C=image"],"WorkingDir":"/app","User":"app"}'
	sbx-image import app app
	boot -i app -e B=sandbox -e C=sandbox
	[ "$(inside 'echo $A $B $C $PWD $HOME' -e C=command)" = 'image sandbox command /app /home/app' ]
	inside 'echo x >~/mine'
	if [ "$(field .accounts "$record")" != shared ]; then
		[ "$(inside 'id -u; stat -c "%u %a" ~; stat -c %h data' | xargs)" = '1234 1234 700 2' ]
		run -1 inside 'ls /home/app' -u 4321
	fi

	shell_layer new.tar 'f app/data text=new'
	sbx-image import app new.tar
	sbx-ctl gc
	[ "$(inside 'cat /app/same')" = old ]
	[ "$(sbx-run -i app -- /bin/busybox cat /app/data </dev/null)" = new ]
}

@test "an image without a USER runs as root, also in clones and pools, and keeps its owners and accounts" {
	shell_layer base.tar "${accounts[@]}" 'd repo' 'f repo/code' 'd home/app owner=1234:1234'
	images oci app base.tar 'config={"WorkingDir":"/repo"}'
	sbx-image import app app
	boot -i app
	look='touch made && echo $(id -u) $(id -g) $USER $HOME $(stat -c %u . code made put) $(cut -d : -f 1 /etc/passwd)'
	echo text | sbx-fs write -s "$id" put
	run -0 inside "$look"
	[ "$output" = '0 0 root /root 0 0 0 0 root app' ]
	fc-snap save -s "$id" saved
	sbx-pool fill warm -n 1 --from saved
	[ "$(sbx-run --pool warm -c "$look" </dev/null)" = "$output" ]
	[ "$(inside 'id -u; id -g; id -un; touch ~/mine && echo $HOME' -u user | xargs)" = '1000 1000 user /home/user' ]
	need_separate_accounts
	[ "$(inside 'stat -c %u /home/app')" = 1234 ]
	run -1 inside 'touch refused' -u user
}

@test "a plain tar's default account is user" {
	shell_layer base.tar "${accounts[@]}"
	sbx-image import plain base.tar
	[ "$(sbx-run -i plain -c 'touch made ~/made; echo $(id -un) $(id -u) $HOME $PWD' </dev/null)" = \
		'user 1000 /home/user /workspace' ]
}

@test "an image needs no shell, C library or accounts" {
	images tar bare.tar "f echo mode=755 copy=$(command -v busybox)"
	sbx-image import bare bare.tar
	boot -i bare
	[ "$(sbx-exec -s "$id" -- /echo alone </dev/null)" = alone ]
	echo text | sbx-fs write -s "$id" file
	[ "$(sbx-fs read -s "$id" /workspace/file)" = text ]
	run -127 inside true
}

@test "sudo works in an image that has it" {
	[[ ! $SBX_PROVIDER =~ ^(gvisor|docker)$ ]] || skip "$SBX_PROVIDER has no setuid"
	[ -r /usr/libexec/sudo/sudoers.so ] || skip 'sudo is not installed'
	mapfile -t entries < <(sudo_entries)
	shell_layer sudo.tar "${accounts[@]}" "${entries[@]}" 'f secret mode=600 text=kept'
	sbx-image import sudo sudo.tar
	boot -i sudo
	need_separate_accounts
	run -1 inside 'cat /secret' -u app
	[ "$(inside '/usr/bin/sudo -n /bin/sh -c "id -u; cat /secret"' -u app | xargs)" = '0 kept' ]
}

@test "in a built-in image, du -x counts files" {
	boot
	inside 'mkdir tree && head -c 1048576 /dev/urandom >tree/file && sync tree/file'
	[ "$(inside 'stat -c %d tree tree/file /bin/ /bin/busybox | sort -u | wc -l')" = 1 ]
	(($(inside 'du -skx tree | cut -f 1') >= 1024))
	(($(inside 'stat -c %i tree/file') < 1 << 53))
}
