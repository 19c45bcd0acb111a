# Writes each example of a manual page, or of the README, to $EXAMPLES/LINE.sh, where LINE is the
# line that opens its block.

function begin_example() {
	script = ENVIRON["EXAMPLES"] "/" FNR ".sh"
	first = 1
}

/^\.Sh / { examples = $2 == "EXAMPLES" }
examples && /^\.Bd -literal/ { begin_example(); next }
/^```sh$/ { begin_example(); next }
/^(\.Ed|```)$/ { script = "" }

# The README's blocks that install, build or run the tests.
first && /^(make|\.\/examples\/quickstart\.sh|\.\/tests\/run\.sh)( |$)/ { script = "" }

script != "" {
	first = 0
	if (examples) {
		gsub(/\\&/, "")
		gsub(/\\e/, "\\")
	}
	print >script
}
