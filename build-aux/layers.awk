# awk -f layers.awk FILE... fails if a file includes a header that is not below it. See CONTRIBUTING.md.

BEGIN {
	# From the bottom up. A folder of lib may use those before it, so there can be no cycle.
	count = split("base json wire net mux record " \
		"spec policy " \
		"jail filter archive change " \
		"state token layer image snapshot kernel volume team " \
		"client cli pool egress edits desktop", order, " ")
	for (i = 1; i <= count; i++)
		rank[order[i]] = i
	split("base json wire net mux spec jail filter archive change egress edits", list, " ")
	for (i in list)
		for_guest[list[i]] = 1
}

function complain(why) {
	printf "%s:%d: %s\n", FILENAME, FNR, why
	failed = 1
}

FNR == 1 {
	split(FILENAME, path, "/")
	top = path[1]
	own = path[2]
	if (top == "lib" && !(own in rank))
		complain("lib/" own " has no place in build-aux/layers.awk")
}

/^#include ".*\// {
	split($2, parts, /["\/]/)
	used = parts[2]
	if (used == own)
		next
	if (!(used in rank))
		complain(used " is not a part of lib")
	else if (top == "lib" && rank[used] > rank[own])
		complain(used " is above " own)
	else if (top == "guest" && !(used in for_guest))
		complain("the agent may not use " used)
}

END { exit failed }
