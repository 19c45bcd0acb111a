# shellcheck shell=sh
# Runs in the sandbox: types $1. For a character that is on no key, xdotool borrows one for an instant, and a program
# that reads the layout late gets another character or none. So they are put on unused keys first, and stay there.
keys='AB11 JPCM I120 AE13 I149 I154 I168 I178 I183 I184 FK19 FK24'

# Each key takes eight: two levels in each of four groups.
layout=$(printf %s "$1" | od -An -v -tu1 | awk -v keys="$keys" '
	function put(point) {
		if (point < 160 || seen[point]++)
			return
		name[count++] = sprintf("U%04X", point)
	}
	{
		for (i = 1; i <= NF; i++) {
			if ($i >= 128 && $i < 192) {
				point = point * 64 + $i - 128
				continue
			}
			put(point)
			point = $i % ($i < 192 ? 128 : $i < 224 ? 32 : $i < 240 ? 16 : 8)
		}
	}
	END {
		put(point)
		if (count > 8 * split(keys, key))
			exit 1
		for (i = 0; i < count; i += 8) {
			printf "replace key <%s> { type = \"TWO_LEVEL\"", key[i / 8 + 1]
			for (j = i; j < i + 8 && j < count; j += 2)
				printf ", [%s, %s]", name[j], name[j + (j + 1 < count)]
			printf " }; "
		}
	}') || {
	echo 'sbx-desktop: the text has more than 96 different characters outside ASCII: type it in parts' >&2
	exit 1
}
if [ -n "$layout" ]; then
	xkbcomp "$DISPLAY" - | sed "/^xkb_symbols/,/^};/ s/^};/$layout};/" | xkbcomp -w 0 - "$DISPLAY" || exit
fi
LC_ALL=C.UTF-8 exec xdotool type -- "$1"
