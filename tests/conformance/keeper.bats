#!/usr/bin/env bats
# The keeper waits for no client and for no guest.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common

# The processes behind sandbox $id's boundary, and its VMM or runtime.
guest_pids() {
	local pid
	for pid in $(descendants "$(keeper_pid "$id")"); do
		[[ $(ps -o args= -p "$pid") == sbx-carrier* ]] || echo "$pid"
	done
}

# signal_guest STOP|CONT. A real signal to its processes can end gVisor.
signal_guest() {
	if [ "$SBX_PROVIDER" = docker ]; then
		docker "$([ "$1" = STOP ] && echo pause || echo unpause)" "sbx-$id"
	elif [ "$SBX_PROVIDER" = gvisor ]; then
		nsenter -at "$(vmm_pid)" /runsc --root=/run --ignore-cgroups "$([ "$1" = STOP ] && echo pause || echo resume)" sbx
	else
		# A helper of the start may end meanwhile.
		for pid in $(guest_pids); do kill "-$1" "$pid" || not alive "$pid"; done
	fi
}

# stall [TTL] has the keeper ask a guest that does not answer, and sets $asker.
stall() {
	signal_guest STOP
	[ $# = 0 ] || sbx-ctl ttl -s "$id" "$1"
	sbx-egress on -s "$id" --allow pkg.test >stalled.json 2>/dev/null 3>&- &
	asker=$!
	eventually test -e "$SBX_HOME/sandboxes/$id/busy"
}

# The request was cut short, and did not run into its deadline.
was_cut_short() {
	wait "$asker" || true
	output=$(<stalled.json)
	is '.error.code | . != null and . != "timeout"'
}

@test "stop works while the keeper waits for a guest that stalls" {
	boot
	stall
	sbx-ctl stop "$id"
	gone "$id"
	was_cut_short
}

@test "stop works while a virtual machine is slow to pause" {
	is_vm || skip 'only a virtual machine is asked to pause itself'
	boot
	signal_guest STOP
	sbx-ctl pause "$id" >stalled.json 2>/dev/null 3>&- &
	asker=$!
	eventually test -e "$SBX_HOME/sandboxes/$id/busy"
	sbx-ctl stop "$id"
	gone "$id"
	was_cut_short
}

@test "the owner's death ends a sandbox whose guest stalls" {
	sleep 600 3>&- &
	owner=$!
	boot --owner "$owner"
	stall
	kill "$owner"
	eventually gone "$id"
	was_cut_short
}

@test "the TTL ends a sandbox whose guest stalls" {
	boot
	stall $((5 * SLOWNESS))s
	eventually gone "$id"
	was_cut_short
}

@test "requests wait for their turn behind a slow one, and are then served" {
	boot
	stall
	sbx-ctl ttl -s "$id" 1h >ttl.json 3>&- &
	second=$!
	run -1 --separate-stderr env SBX_TOKEN="$(sbx-token derive -o token <<<'{"id":"aaaaaaaaaaaaaaaaaaaa"}')" sbx-ctl ttl -s "$id" 2h
	is '.error.code == "unauthenticated"'
	[ ! -s ttl.json ]
	signal_guest CONT
	wait "$asker"
	wait "$second"
	output=$(sbx-ls | jq -c --arg id "$id" 'select(.id == $id)')
	is '.egress.state == "on" and (.expires | fromdate) - now > 3000'
}

@test "a policy larger than a socket's buffer comes back whole" {
	boot
	long=$(printf 'a%.0s' {1..60})
	mapfile -t rules < <(seq -f "--allow=$long.$long.$long.$long.%g.test" 1500)
	sbx-egress on -s "$id" "${rules[@]}" >on.json
	output=$(sbx-egress show -s "$id")
	is '.egress.state == "on" and (.egress.allow | length) == 1500 and (.egress.allow | tojson | length) > 377000'
}

@test "a pool's member is taken with the most labels that there can be" {
	mapfile -t labels < <(seq -f "--label=k%g=$(printf 'v%.0s' {1..4096})" 64)
	sbx-pool fill big -n 1 >/dev/null
	run -0 sbx-pool take big "${labels[@]}"
	is '.source == "pool" and (.labels | length) == 64 and (.labels.k64 | length) == 4096'
	id=$(field .id)
	[ "$(inside 'echo ok')" = ok ]
}

@test "500 commands that arrive while the agent is held up are all served" {
	boot --pids 2000
	# These two are slow enough as they are. A stop would outlast their patience.
	hold=signal_guest
	[[ ! $SBX_PROVIDER =~ ^(gvisor|firecracker)$ ]] || hold=true
	# A nested machine starts two commands a second, and a client waits its turn for two and a half minutes at most.
	count=$((500 / SLOWNESS))
	$hold STOP
	for n in $(seq $count); do
		sbx-exec -s "$id" -- echo "$n" </dev/null >>out 2>>errors 3>&- &
		pids+=($!)
	done
	$hold CONT
	wait "${pids[@]}" || true
	sort errors | uniq -c
	[ ! -s errors ]
	sort -n out | diff - <(seq $count)
}

@test "with too few descriptors a start fails, and says what to raise" {
	drop=()
	[ "$EUID" != 0 ] || drop=(setpriv --bounding-set=-sys_resource)
	run -1 --separate-stderr "${drop[@]}" prlimit --nofile=21 sbx-boot
	is '.error.code == "limit" and (.error.message | contains("ulimit -n"))'
	no_sandboxes
}

@test "a keeper that has run out of descriptors sleeps, and serves again once it has some" {
	boot
	keeper=$(keeper_pid "$id")
	# Until it sleeps, it still opens and closes descriptors for the start.
	eventually grep -q 'State:.S' "/proc/$keeper/status"
	files=$(prlimit --pid "$keeper" --nofile --noheadings --raw -o soft)
	for ((free = 0; ; free++)); do [ -L "/proc/$keeper/fd/$free" ] || break; done
	prlimit --pid "$keeper" --nofile="$free":
	naps() { awk '/^voluntary/ { print $2 }' "/proc/$keeper/status"; }
	before=$(naps)
	inside 'echo ok' >out 3>&- &
	has_napped() { (($(naps) > before + 3)); }
	eventually has_napped
	[ ! -s out ]
	prlimit --pid "$keeper" --nofile="$files":
	wait $!
	[ "$(<out)" = ok ]
}

@test "an early stop frees the name and unlists the sandbox, and the rest follows" {
	boot --name early
	[ "$(echo '{"v":1,"op":"stop","early":true}' | raw keeper "$id")" = '{}' ]
	[ ! -L "$SBX_HOME/names/early" ]
	[ -z "$(sbx-ls)" ]
	eventually gone "$id"
}

@test "a keeper shows neither its caller's arguments nor its variables" {
	PRIVATE=hidden-one boot -e KEY=hidden-two
	keeper=$(keeper_pid "$id")
	eventually not grep -aq hidden- "/proc/$keeper/cmdline" "/proc/$keeper/environ"
	[ "$(ps -o args= -p "$keeper")" = "sbx-keeper $id" ]
}
