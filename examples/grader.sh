#!/bin/sh
# grader.sh SUBMISSIONS CASES COMMAND [OPTION...] grades each folder in SUBMISSIONS, and prints CSV.
#
# CASES holds pairs of text files, NAME.in and NAME.out. For each pair, COMMAND runs in a fresh sandbox with a
# copy of the folder and NAME.in as stdin, and passes if it prints NAME.out. The answers never enter a sandbox.
# OPTIONs are sbx-batch's, and override the limit below:
#
#	grader.sh handins cases 'python3 main.py' -i host --memory 256M --pids 64 >grades.csv
#
# The verdicts are pass, wrong, crash, timeout, oom, and error for a job that could not be run. Only the last
# makes this script fail.
set -eu
[ $# -ge 3 ] || { echo "usage: ${0##*/} SUBMISSIONS CASES COMMAND [OPTION...]" >&2 && exit 2; }
submissions=$1 cases=$2 command=$3
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'kill "${batch-}" 2>/dev/null || :; exit 130' INT TERM HUP

for input in "$cases"/*.in; do
	[ -f "$input" ] || { echo "${0##*/}: no NAME.in in $cases" >&2 && exit 1; }
	name=${input##*/}
	jq -cn --arg case "${name%.in}" --rawfile stdin "$input" --rawfile answer "${input%.in}.out" \
		'{$case, $stdin, $answer}'
done >"$work/cases"

# Students choose these names, so they travel as data. A link could lead to the answers, and is no submission.
find "$submissions/" -mindepth 1 -maxdepth 1 -type d -printf '%f\0' | sort -z |
	jq -cRs --slurpfile cases "$work/cases" 'split("\u0000")[] | select(. != "") | {submission: .} + $cases[]' >"$work/jobs"

# The status is 1 if any submission fails, so it is the count that tells whether all were graded.
# A shell runs a trap during "wait", but not during a command. The sandboxes end with sbx-batch.
sbx-batch -j "$(nproc)" --timeout 10s --put "$submissions/{submission}:work" -w work -c "$command" "$@" \
	<"$work/jobs" >"$work/results" &
batch=$!
wait "$batch" || [ -s "$work/results" ]
batch=
[ "$(wc -l <"$work/results")" = "$(wc -l <"$work/jobs")" ] || { echo "${0##*/}: not all were graded" >&2 && exit 1; }

echo submission,case,verdict,cpu_ms,max_rss_kb,error
jq -r --arg apostrophe "'" '
	def verdict:
		if .error then "error"
		elif .reason == "timeout" or .reason == "oom" then .reason
		elif .exit_code != 0 then "crash"
		elif .stdout == .answer and (.truncated | not) then "pass"
		else "wrong" end;
	def no_formula: if type == "string" and test("^[-=+@\t\r]") then $apostrophe + . else . end;
	[.submission, .case, verdict, .cpu_ms, .max_rss_kb, .error.message] | map(no_formula) | @csv' "$work/results"
jq -en 'all(inputs; .error == null)' "$work/results" >/dev/null
