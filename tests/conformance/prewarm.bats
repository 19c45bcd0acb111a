#!/usr/bin/env bats
# Quoted code is for the shell inside, and tests share variables with common.bash but not with each other.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154
load ../support/common

# stored_in_home VALUE prints the files that hold it. Python skips the holes of a machine's disk.
stored_in_home() {
	VALUE=$1 as_owner /usr/bin/python3 - "$SBX_HOME" <<'END'
import mmap, os, stat, sys

def holds(file, size, end=0):
    with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        while end < size:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return False
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            if data.find(os.environb[b"VALUE"], start, end) != -1:
                return True

for top, _, names in os.walk(sys.argv[1]):
    for path in (os.path.join(top, name) for name in names):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size > 0:
            with open(path, "rb") as file:
                if holds(file, status.st_size):
                    print(path)
END
}

# Its name and its form look like no secret to --inherit-env, and it is too short for fc-snap to look for.
new_value() { PHRASE=zq$((100000000 + SRANDOM % 900000000)); }

@test "a variable of the setup script is nowhere else" {
	boot
	sbx-ctl stop -s "$id"
	new_value
	from=$(shortcut)
	PLAIN=$PHRASE sbx-prewarm ci -n 1 ${from:+"$from"} -e PLAIN --setup true
	[ -n "$(stored_in_home "$PHRASE")" ]

	new_value
	PHRASE=$PHRASE sbx-prewarm ci -n 1 ${from:+"$from"} --inherit-env --setup-env PHRASE --setup '
		echo "$PHRASE" | sha256sum >seen
		echo "$PHRASE" >/dev/shm/for-a-while
		sleep 300 >/dev/null 2>&1 &
		until test -e go; do sleep 0.1; done' 3>&- &
	id=prewarm.ci
	eventually inside 'test -s seen' 2>/dev/null
	[[ $(ps -eww -o args) != *"$PHRASE"* ]]
	# The setup's sandbox may end before it has answered.
	inside 'touch go' || true
	wait $!

	[ -z "$(stored_in_home "$PHRASE")" ]
	id=$(sbx-pool take ci --no-fallback -o id)
	[ "$(inside 'cat seen')" = "$(sha256sum <<<"$PHRASE")" ]
	[[ $(inside 'env; cat /dev/shm/* /proc/[0-9]*/environ 2>/dev/null | tr -d "\0"') != *"$PHRASE"* ]]
	[ "$(fc-snap list -o kind prewarm.ci)" = "$(is_vm && echo memory || echo files)" ]
	nothing_leaks
}

@test "a snapshot in which the script has left the value is not kept" {
	boot
	sbx-ctl stop -s "$id"
	TOKEN=$(</proc/sys/kernel/random/uuid)
	export TOKEN
	from=$(shortcut)
	options=(ci -n 1 ${from:+"$from"} --setup-env TOKEN)
	sbx-prewarm "${options[@]}" --setup 'touch good'
	run -1 sbx-prewarm "${options[@]}" --setup 'echo "url = https://$TOKEN@example.org" >config'
	[[ $output == *'the value of TOKEN is in'* && $output != *"$TOKEN"* ]]
	[ -z "$(stored_in_home "$TOKEN")" ]
	[ "$(sbx-run --pool ci -- ls </dev/null)" = good ]
}
