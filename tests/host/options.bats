#!/usr/bin/env bats
# Each row of the spec's table reaches every tool that starts sandboxes.
# shellcheck disable=SC2154 # bats' $stderr
load ../support/common

# rows prints each option of the table, with a good value after an "=" if it takes one.
rows() {
	local option kind
	local -A samples=([NAME]=x [KIND]=container [SNAPSHOT]=x [N]=1 [K=V]=a=b [SIZE]=64M [TIME]=1m [PID]=$$
		['NAME[=VALUE]']=A=b [FILE]=file [DIR]=/x [RULE]=a.test [CIDR]=10.0.0.0/8 [ADDR:PORT]=127.0.0.1:53
		[NAME=ADDR]=a.test=10.0.0.1 [URL]=http://127.0.0.1:1 [upstream]=upstream
		[SRC:DEST]=a:/a [NAME:DEST]=v:/v [PATTERN]=.env [NAME@HOST]=A@a.test [NAME=FILE]=A=file [NAME=CMD]=B=true
		[HEADER]=a.test)
	echo a.test >file
	printf '%s\n' '-----BEGIN CERTIFICATE-----' AAAA '-----END CERTIFICATE-----' >roots
	sbx-boot --help | sed -nE '1,/--print-spec/d; /--no-policy/,$d; s/^ +(-., )?(--[a-z-]+)( [^ ]+)?.*/\2\3/p' |
		while read -r option kind; do echo "$option${kind:+=${samples[$kind]?add a sample of $kind}}"; done
}

# walk 'REFUSED OPTIONS' COMMAND... A tool names its first mistake, so it has taken all before the one it names.
walk() {
	local row all
	all=$(rows)
	[[ $all == --provider=* && $all == *--max-connections=* ]]
	for row in $all; do
		[[ $row != --header=* ]] || row='--header=a.test X-Key: text'
		[[ $row != --ca=* ]] || row=--ca=roots
		run -2 "${@:2}" "$row" --absent </dev/null
		if [[ " $1 " == *" ${row%%=*} "* ]]; then
			[[ $output == *"${row%%=*} cannot be given here"* ]]
		else
			[[ $output == *'unknown option --absent'* ]]
		fi
	done
}

@test "sbx-run takes each option that a single sandbox can have" { walk '--count --owner --keep-files' sbx-run; }

@test "sbx-pool fill takes each that members can share" { walk '--name --owner' sbx-pool fill p; }

@test "fc-snap restore takes each but another snapshot" { walk --from fc-snap restore s; }

@test "sbx-prewarm takes each that members can share" { walk '--name --owner' sbx-prewarm p; }

@test "sbx-build takes each that its steps do not decide" {
	walk '--count --name --owner --keep-files --image --from --fs-root --inherit-env --mount --hide' sbx-build app
}

@test "sbx-batch takes each that jobs can share" { walk '--count --name --team --owner --keep-files' sbx-batch; }

@test "sbx-serve takes each that is not its client's choice" {
	walk '--count --name --owner --keep-files --image --from --label --team --ttl --fs-root --mount --hide' sbx-serve --listen 127.0.0.1:0
	run -2 sbx-serve --listen 127.0.0.1:0 --allow a.test
	[[ $output == *'clients say what a sandbox may reach'* ]]
}

@test "each is a job's field, unless it is the job's own data" {
	rows | sed -E 's/^--([a-z-]+).*/{"row":"\1","\1":{"a":[]}}/' >jobs.jsonl
	run -1 --separate-stderr sbx-batch -c true -o row,error.code jobs.jsonl
	[ "$(grep -v ',invalid$' <<<"$output" | xargs)" = 'count, name, team, owner, keep-files,' ]
}

@test "completion offers each" {
	all=$(rows | cut -d = -f 1)
	for tool in sbx-boot sbx-run sbx-pool fc-snap sbx-prewarm sbx-batch; do
		offered=$(sed "s,/usr/local/share/sbx,$ROOT/packaging/completion," "$ROOT/packaging/completion/complete.sh" |
			sh -s "$BUILD/bin/$tool" -)
		case $tool in
		sbx-run) lacking='--count --owner --keep-files' ;;
		sbx-batch) lacking='--count --name --team --owner --keep-files' ;;
		*) lacking= ;;
		esac
		[ "$(grep -vxF -e "$offered" <<<"$all" | xargs echo '')" = "${lacking:+ $lacking}" ]
	done
}
