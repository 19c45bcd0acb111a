#compdef @PROGRAMS@

local -a found expl
found=("${(@f)$('/usr/local/share/sbx/complete' "${(@Q)words[1,CURRENT-1]}" "$PREFIX")}")
compset -P 1 '--[a-z-]##='
if [[ $found[1] == files ]]; then
	_files
else
	_wanted values expl word compadd -- $found[2,-1]
fi
