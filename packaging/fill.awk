# Copies a file that is being installed, with the real directories in place of the default ones, and the
# programs' names in place of @PROGRAMS@.

# The path as this kind of file spells it between quotes.
function spell(path) {
	if (FILENAME ~ /\.service$/)
		gsub(/%/, "%%", path)
	else if (FILENAME ~ /\.apparmor$/)
		gsub(/[][{}*?^,"\\]/, "\\\\&", path)
	else if (FILENAME ~ /\.(sh|bash|zsh)$/)
		gsub(/'/, "'\"'\"'", path)
	return path
}

{
	while (match($0, /\/usr\/local\/(bin|share\/sbx)|@PROGRAMS@/)) {
		found = substr($0, RSTART, RLENGTH)
		if (found == "@PROGRAMS@")
			text = ENVIRON["PROGRAMS"]
		else
			text = spell(found ~ /bin$/ ? ENVIRON["BINDIR"] : ENVIRON["DATADIR"] "/sbx")
		printf "%s%s", substr($0, 1, RSTART - 1), text
		$0 = substr($0, RSTART + RLENGTH)
	}
	print
}
