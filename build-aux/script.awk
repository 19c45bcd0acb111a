# Makes a workflow stand alone: each ". lib/FILE" gives way to that file, and @VERSION@ to the version.

function put(line) {
	gsub(/@VERSION@/, version, line)
	print line
}

/^\. lib\// {
	while ((found = getline text <$2) > 0)
		put(text)
	if (found < 0)
		exit 1
	next
}

{ put($0) }
