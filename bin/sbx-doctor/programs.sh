# shellcheck shell=sh
# The short form of the everyday tests, for the host and for a sandbox. For each of these programs that is
# installed, it prints its name, a colon, and "ok" or what went wrong.
PATH=/usr/bin:/bin
work=$(mktemp -d) && cd "$work" || exit
trap 'rm -rf "$work"' EXIT
export HOME="$work"

# try PROGRAM EXPECTED CODE
try() {
	command -v "$1" >/dev/null || return 0
	said=$(eval "$3" 2>&1)
	if [ "$said" = "$2" ]; then echo "$1: ok"; else printf '%s: %s\n' "$1" "${said:-it printed nothing}" | head -n 1; fi
}

mkdir tree && echo text >tree/file || exit
try ls file 'ls tree'
try stat 5 'stat -c %s tree/file'
try tar text 'tar -cf - tree | tar -xOf - tree/file'
try git file 'git init -q --template= tree >/dev/null && git -C tree add file && git -C tree ls-files'
try make made 'printf "all:\n\t@echo made\n" | make -s -j2 -f -'
try cc built 'echo "int main(void) { return 0; }" | cc -x c -o program - && ./program && echo built'
try python3 '[1]' 'python3 -c "import multiprocessing as m
with m.Pool(2) as pool: print(pool.map(abs, [-1]))"'
try node child 'node -p "child_process.execSync(\"echo child\").toString().trim()"'
try javac compiled 'echo "class A {}" >A.java && javac A.java && echo compiled'
