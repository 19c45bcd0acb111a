#!/bin/sh
# best-of-n.sh N TASK RESULT [OPTION...] makes N attempts from one prepared state, and keeps the best.
#
# TASK is a directory with three scripts, which run inside it: setup.sh once, then in each of N forks
# "attempt.sh NUMBER" and score.sh, which prints a number. The files of the fork with the highest go to the
# new directory RESULT, and its number and score to stdout. OPTIONs are sbx-boot's.
#
# An attempt can change the score.sh beside it. Where it has reason to, score RESULT again with sbx-run.
set -eu
[ $# -ge 3 ] || { echo "usage: ${0##*/} N TASK RESULT [OPTION...]" >&2 && exit 2; }
count=$1 task=$2 result=$3
shift 3
[ ! -e "$result" ] || { echo "${0##*/}: $result exists" >&2 && exit 1; }

# Every sandbox ends with this script, however that ends.
parent=$(sbx-boot --owner $$ -o id "$@")
sbx-fs put -s "$parent" -- "$task" task
sbx-exec -s "$parent" -w task --no-stdin -- sh setup.sh >&2

# An attempt that fails or runs out of time is not scored.
best=$(sbx-fork -s "$parent" -n "$count" --owner $$ |
	jq -c --unbuffered '.attempt = input_line_number | .argv = ["sh", "attempt.sh", "\(.attempt)"]' |
	sbx-exec -j "$count" -w task --timeout "${TIMEOUT:-10m}" |
	sbx-exec -j "$count" -w task --timeout "${TIMEOUT:-10m}" -- sh score.sh |
	jq -cs 'map(select(.exit_code == 0 and .error == null) |
		{id, attempt, score: (.stdout | rtrimstr("\n") | tonumber? | select(isnan | not))}) |
		max_by(.score) // empty')
[ -n "$best" ] || { echo "${0##*/}: no attempt got a score" >&2 && exit 1; }

sbx-fs get -s "$(echo "$best" | jq -r .id)" -- task "$result"
echo "$best" | jq -c 'del(.id)'
