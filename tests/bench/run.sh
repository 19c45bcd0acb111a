#!/bin/sh
# run.sh BUILD [PART...] measures sbx beside its peers, and prints ratios.
# sbx-bench(7) has the method. It fails if a measurement does, and never on a figure.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
PATH=$build/bin:$PATH:/usr/sbin
shift
[ $# -gt 0 ] || set -- firecracker qemu start user exec stream files work idle watcher warm layers batch urls egress secrets serve interpreter browser images build gvisor docker
# shellcheck source=build-aux/common.sh
. "$root/build-aux/common.sh"
need_packages hyperfine bubblewrap runc crun jq time procps python3 qemu-system-x86 cpio runsc docker.io \
	nodejs tinyproxy-bin curl python3-pip

work=$(mktemp -d)
export SBX_HOME="$work/home" SBX_PROVIDER=ns
clean_up() {
	sbx-ctl stop --all -j 8 >/dev/null || true
	[ ! -d "$work/runc/sbx-bench" ] || runc --root "$work/runc" delete --force sbx-bench
	[ ! -d "$work/runsc" ] || runsc_alone delete --force sbx-bench
	# shellcheck disable=SC2086 # a list of pids
	[ -z "${servers-}" ] || kill $servers
	remove_tree "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP
cd "$work"

# race ROUNDS RUNS HYPERFINE-ARGUMENT... The commands take turns, so that a busy spell hits them all.
race() {
	rounds=$1 runs=$2
	shift 2
	rm -f round.*
	for round in $(seq "$rounds"); do
		hyperfine --warmup 1 --runs "$runs" --export-json "round.$round" "$@" >/dev/null 2>errors ||
			{ cat errors >&2 && exit 1; }
	done
}

# median N prints the median, in ms, of the last race's Nth command.
median() {
	jq -s "[.[].results[$1].times[]] | sort | .[length / 2 | floor] * 1000" round.*
}

# row WORK VALUE PEER PEER-VALUE [TARGET]
row() {
	awk -v work="$1" -v ours="$2" -v peer="$3" -v theirs="$4" -v target="${5-}" 'BEGIN {
		printf "%-30s %8.2f ms   %-16s %8.2f ms  %5.2fx  %s\n", work, ours, peer, theirs, ours / theirs,
		    target == "" ? "" : (ours / theirs <= target ? "within " : "MISSES ") target "x"
	}'
}

# peak WORK COMMAND... prints the command's largest resident size.
peak() {
	what=$1
	shift
	/usr/bin/time -f %M -o peak "$@" >/dev/null
	awk -v what="$what" '{ printf "%-30s %8.1f MiB RSS  (target: under 16)\n", what, $1 / 1024 }' peak
}

# bundle NAME ARGUMENT... makes an OCI bundle of BusyBox that runs those arguments.
bundle() {
	mkdir -p "$1/rootfs/bin"
	cp "$(command -v busybox)" "$1/rootfs/bin/$2"
	ln -f "$1/rootfs/bin/$2" "$1/rootfs/bin/true" 2>/dev/null || true
	runc spec --bundle "$1"
	dir=$1
	shift
	jq '.process.terminal = false | .process.args = $ARGS.positional' --args "$@" <"$dir/config.json" >config
	mv config "$dir/config.json"
}

BUBBLEWRAP='bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true'

# against_runtime PROGRAM TARGET
against_runtime() {
	bundle once true
	race 5 20 -N --prepare 'sleep 0.01' 'sbx-run -p ns -- true' "$1 --root $1 run --bundle once sbx-bench-once"
	row 'sbx-run -- true' "$(median 0)" "$1 run" "$(median 1)" "$2"
}

# The pause before each run lets the clean-up after the last one end. In the row of 300 that counts.
bench_start() {
	race 10 30 -N --prepare 'sleep 0.01' 'sbx-run -p ns -- true' "$BUBBLEWRAP"
	row 'sbx-run -- true' "$(median 0)" bwrap "$(median 1)" 1
	seq 300 >many
	race 3 1 "xargs -P 2 -I {} sbx-run -p ns -- true <many; while [ -n \"\$(ls home/sandboxes)\" ]; do sleep 0.005; done" \
		"xargs -P 2 -I {} $BUBBLEWRAP <many"
	row '300 of them, two at a time' "$(median 0)" bwrap "$(median 1)" 1.3
	race 10 20 -N --prepare "sh -c 'sbx-pool fill bench -n 1; sleep 0.05'" 'sbx-run --pool bench -- true' "$BUBBLEWRAP"
	row 'sbx-run --pool' "$(median 0)" bwrap "$(median 1)" 0.5
	sbx-pool drain bench >/dev/null
	[ "$(id -u)" = 0 ] || return 0
	against_runtime runc 0.4
	# crun refuses a host with both versions of cgroups, so it sees only the first.
	# shellcheck disable=SC2016 # for that shell
	unshare --mount sh -c 'umount /sys/fs/cgroup/unified 2>/dev/null; exec "$0" "$1" crun' "$root/tests/bench/run.sh" "$build"
}

bench_crun() {
	against_runtime crun 0.5
}

# The same as an account with neither subordinate ids nor cgroups, from a copy that it can read.
bench_user() {
	[ "$(id -u)" = 0 ] || return 0
	mkdir -p copy/tests/bench copy/build-aux
	cp -R "$build/bin" copy
	cp "$root/tests/bench/run.sh" copy/tests/bench
	cp "$root/build-aux/common.sh" copy/build-aux
	chmod -R a+rX "$work/copy"
	chmod 711 "$work"
	echo 'As an ordinary user:'
	setpriv --reuid 61235 --regid 61235 --clear-groups env USER=bench copy/tests/bench/run.sh copy start exec
	echo 'As root:'
}

bench_exec() {
	id=$(sbx-boot -o id)
	race 20 50 -N "sbx-exec -s $id -- true" true
	row 'sbx-exec -- true' "$(median 0)" true "$(median 1)" 3
	[ "$(id -u)" = 0 ] || return 0
	bundle idle sleep 600
	runc --root runc run --detach --bundle idle sbx-bench </dev/null >/dev/null 2>&1
	race 5 20 -N "sbx-exec -s $id -- true" 'runc --root runc exec sbx-bench true'
	row 'sbx-exec -- true' "$(median 0)" 'runc exec' "$(median 1)" 0.1
}

make_big() {
	mkdir -p big
	[ -e big/file ] || head -c 1G /dev/urandom >big/file
}

bench_stream() {
	make_big
	id=$(sbx-boot -i host -o id)
	race 2 2 "cat big/file | sbx-exec -s $id -- cat | cat >/dev/null" 'cat big/file | cat | cat >/dev/null'
	row '1 GiB through sbx-exec' "$(median 0)" 'cat | cat | cat' "$(median 1)" 2
	peak '1 GiB through sbx-exec' sbx-exec -s "$id" -- cat <big/file
}

# copies TREE WORK. Every copy goes to a new name, as removing one between runs would disturb the next.
copies() {
	id=$(sbx-boot -o id)
	sbx-fs put -s "$id" "$1" source
	race 2 2 --prepare sync "sbx-fs put -s $id $1 copy.\$\$" "sbx-fs get -s $id source copy.\$\$" \
		"mkdir copy.\$\$ && tar -cf - $1 | tar -xf - -C copy.\$\$"
	row "sbx-fs put, $2" "$(median 0)" 'tar | tar' "$(median 2)" 2
	row "sbx-fs get, $2" "$(median 1)" 'tar | tar' "$(median 2)" 2
	peak "sbx-fs put, $2" sbx-fs put -s "$id" "$1" last
	peak "sbx-fs get, $2" sbx-fs get -s "$id" source copy.last
	sbx-ctl stop -s "$id" >/dev/null
	rm -rf copy.*
}

bench_files() {
	for dir in $(seq 200); do
		mkdir -p "small/$dir"
		head -c 100K /dev/urandom | split -b 1K - "small/$dir/"
	done
	copies small '20,000 files'
	make_big
	copies big '1 GiB'
}

bench_work() {
	rows "$root/tests/bench/work.sh" "$build"
}

family() {
	echo "$1"
	for child in $(pgrep -P "$1"); do family "$child"; done
}

# pss WORK ID
pss() {
	for pid in $(family "$(pgrep -f "^sbx-keeper $2")"); do cat "/proc/$pid/smaps_rollup"; done |
		awk -v what="$1" '$1 == "Pss:" { sum += $2 } END { printf "%-30s %8.2f MiB PSS\n", what, sum / 1024 }'
}

bench_idle() {
	sbx-ctl stop --all >/dev/null
	id=$(sbx-boot | sbx-exec -o id -- true)
	pss 'one idle sandbox' "$id"
	race 1 25 -N sbx-boot
	first=$(median 0)
	sbx-boot -n 1947 -j 2 >/dev/null
	race 1 25 -N sbx-boot
	row "the last of $(sbx-ls | sbx-exec -j 4 -o exit_code -- true | grep -cx 0) at once" "$(median 0)" \
		'the first' "$first" 1.5
	pss 'one idle sandbox among them' "$id"
}

bench_watcher() {
	[ "$(id -u)" != 0 ] || "$root/tests/bench/watcher.sh" "$build"
}

# The shell's part in a pipeline is measured by itself, and taken off.
bench_warm() {
	sbx-ctl stop --all -j 8 >/dev/null
	sbx-pool fill bench -n 1 >/dev/null
	race 10 20 --prepare 'sbx-ls | sbx-ctl stop --if-any; sbx-pool fill bench -n 1; sleep 0.05' \
		'sbx-pool take bench | sbx-exec -- true' "$BUBBLEWRAP"
	row 'warm: take | exec' "$(median 0)" bwrap "$(median 1)" 0.6
	sbx-pool drain bench >/dev/null

	make_big
	sbx-boot | fc-snap save empty | sbx-fs put big . | fc-snap save big | sbx-ctl stop >/dev/null
	race 10 10 --prepare 'sbx-ctl stop --all; sleep 0.05' 'fc-snap restore big | sbx-exec -- true' \
		'fc-snap restore empty | sbx-exec -- true' 'sbx-boot | sbx-exec -- true'
	row 'restore of 1 GiB | exec' "$(median 0)" 'of none' "$(median 1)" 1.5
	row 'restore of none | exec' "$(median 1)" cold "$(median 2)"
}

# written IMAGE prints the id of a sandbox that has written 1 KB.
written() {
	sbx-boot -i "$1" | sbx-exec -u root -o id -c 'head -c 1000 /dev/urandom >/written'
}

bench_layers() {
	make_big
	mkdir -p layers/bin
	cp "$(command -v busybox)" layers/bin/sh
	ln -s sh layers/bin/true
	sbx-image import small layers >/dev/null
	ln big/file layers/file
	sbx-image import large layers >/dev/null
	rm layers/file
	large=$(written large) small=$(written small)
	before=$(du -sk home | cut -f 1)
	fc-snap save -s "$large" saved >/dev/null
	printf '%-30s %8d KiB  (target: under 977)\n' 'disk for a save on 1 GiB' $(($(du -sk home | cut -f 1) - before))
	race 10 5 -N "fc-snap save -s $large large" "fc-snap save -s $small small"
	row 'save on 1 GiB' "$(median 0)" 'on 2 MiB' "$(median 1)" 1.3
	race 10 5 "sbx-fork -s $large | sbx-ctl stop" "sbx-fork -s $small | sbx-ctl stop"
	row 'fork on 1 GiB, and stop' "$(median 0)" 'on 2 MiB' "$(median 1)" 1.3

	sbx-boot | fc-snap save chain1 | sbx-ctl stop >/dev/null
	for n in $(seq 2 50); do
		sbx-boot --from "chain$((n - 1))" | sbx-exec -c "echo >$n" | fc-snap save "chain$n" | sbx-ctl stop >/dev/null
	done
	race 10 20 -N --prepare 'sleep 0.01' 'sbx-run --from chain1 -- true' 'sbx-run --from chain50 -- true' \
		'sbx-run --from chain46 -- true'
	row 'start from a chain of 50' "$(median 1)" 'of one' "$(median 0)" 1.3
	row 'of 46, the most layers' "$(median 2)" 'of one' "$(median 0)" 1.3

	id=$(sbx-boot -i host -o id)
	# shellcheck disable=SC2016 # for the shell inside
	sbx-exec -s "$id" -n -c 'for d in $(seq 200); do mkdir $d && (cd $d && touch $(seq 1000)); done'
	/usr/bin/time -f %M -o peak fc-snap save -s "$id" many >/dev/null
	# A save's files are copied by a child of the keeper, which is not counted. An export does the same itself.
	/usr/bin/time -f %M -a -o peak fc-snap export many >/dev/null
	awk '{ printf "%-30s %8.1f MiB RSS  (target: under 64)\n", (NR == 1 ? "save" : "export") " of 200,000 files", $1 / 1024 }' peak
	sbx-ctl stop --all >/dev/null
}

bench_batch() {
	seq 200 >names
	race 3 1 'sbx-batch -j 2 -c true names' 'xargs -P 2 -I {} sbx-run -c true <names'
	row '200 jobs, two at a time' "$(median 0)" 'xargs sbx-run' "$(median 1)"
}

# The script reads and writes in large blocks, as the fastest one would.
bench_urls() {
	awk 'BEGIN { for (i = 0; i < 1000000; i++)
		printf "https://%s/path/%d?q=%d\n", i % 10 ? "host" i % 5000 ".example.org" : "93.184." i % 251 "." i % 241, i, i }' >urls
	cat >parse.js <<'END'
let rest = "";
process.stdin.setEncoding("utf8").on("data", (text) => {
	const lines = (rest + text).split("\n");
	rest = lines.pop();
	let out = "";
	for (const url of lines) out += JSON.stringify({ url, host: new URL(url).hostname }) + "\n";
	process.stdout.write(out);
});
END
	race 3 1 "sbx-urlcheck --no-dns --allow '*.example.org' --allow 93.184.0.0/16 <urls" 'node parse.js <urls'
	row 'a million URLs' "$(median 0)" Node "$(median 1)" 1
	peak 'a million URLs' sbx-urlcheck --no-dns <urls
}

bench_egress() {
	[ "$(id -u)" != 0 ] || "$root/tests/support/network.sh" "$root/tests/bench/run.sh" "$build" proxies
}

# For bench_egress, which gives it a network namespace. tinyproxy's client runs on the host.
bench_proxies() {
	: "${SBX_TEST_NETWORK:?}"
	load=$build/tests/load
	printf '%s\n' 'Listen 127.0.0.1' 'Port 8888' 'MaxClients 2000' 'LogLevel Critical' 'Timeout 600' >tinyproxy.conf
	timeout 600 tinyproxy -d -c tinyproxy.conf >/dev/null 2>&1 &
	servers=$!
	"$load" serve &
	servers="$servers $!"
	id=$(sbx-boot | sbx-fs put "$load" load | sbx-egress on --allow 10.77.0.1 --allow-private 10.77.0.1 -o id)
	sleep 1
	for route in get tunnel; do
		race 3 1 -N "sbx-exec -s $id -- ./load $route 15080 1 500000000" "$load $route 8888 1 500000000"
		row "2 GB, $route" "$(median 0)" tinyproxy "$(median 1)" 1
		race 3 1 -N "sbx-exec -s $id -- ./load $route 15080 500 100" "$load $route 8888 500 100"
		row "2,000 connections, $route" "$(median 0)" tinyproxy "$(median 1)" 1
	done
	sleep 2 | sbx-exec -s "$id" -- ./load hold 15080 1000 | {
		read -r count
		awk -v count="$count" '$1 == "VmRSS:" { printf "%-30s %8.1f MiB RSS\n", count " connections at once", $2 / 1024 }' \
			"/proc/$(sbx-egress show -s "$id" -o egress.pid)/status"
	}
}

bench_secrets() {
	[ "$(id -u)" = 0 ] || return 0
	command -v mitmdump >/dev/null || need_packages mitmproxy
	need_packages apache2-utils
	(cd "$root" && unpack nginx /usr/sbin/nginx)
	rows "$root/tests/support/network.sh" "$root/tests/bench/secrets.sh" "$build"
}

bench_serve() {
	[ "$(id -u)" = 0 ] || return 0
	"$root/tests/support/clients.sh" "$root/build/sdk"
	make_big
	# The clients share one process, where the SDK would allow them 200 connections together.
	rows env E2B_MAX_CONNECTIONS=4000 PYTHONPATH="$root/build/sdk/python:$root/tests/support" \
		"$root/tests/support/network.sh" /usr/bin/python3 -B "$root/tests/bench/serve.py" big/file
}

bench_interpreter() {
	[ "$(id -u)" = 0 ] || return 0
	need_packages mmdebstrap
	"$root/tests/support/clients.sh" "$root/build/sdk"
	built=$("$root/tests/e2b/images.sh" "$build" code-interpreter-v1)
	[ -d "$SBX_HOME" ] || mkdir -m 700 "$SBX_HOME"
	cp -anlT "$built/images" "$SBX_HOME/images" 2>/dev/null || cp -anT "$built/images" "$SBX_HOME/images"
	rows env PYTHONPATH="$root/build/sdk/python:$root/tests/support" \
		"$root/tests/support/network.sh" /usr/bin/python3 -B "$root/tests/bench/interpreter.py"
}

bench_browser() {
	[ "$(id -u)" = 0 ] || return 0
	need_packages chromium fonts-dejavu-core
	"$root/tests/support/clients.sh" "$root/build/sdk"
	"$root/tests/support/network.sh" "$root/tests/bench/run.sh" "$build" pages
}

# For bench_browser, which gives it a network namespace.
bench_pages() {
	: "${SBX_TEST_NETWORK:?}"
	export SBX_TEST_SDK="$root/build/sdk"
	url=http://10.77.0.1/
	boot="sbx-boot -i host | sbx-egress on --allow 10.77.0.1 --allow-private 10.77.0.1 | sbx-browser goto $url"
	flags='--headless --no-sandbox --disable-gpu --no-first-run --disable-component-update --window-size=1280,720'
	echo '<title>Page</title><h1>Heading</h1><p>Some text.<p><button>Button</button>' >index.html
	busybox httpd -f -p 10.77.0.1:80 &
	servers=$!
	race 8 3 "$boot | sbx-browser screenshot ours.png | sbx-ctl stop" "chromium $flags --screenshot=theirs.png $url"
	row 'nothing to a screenshot' "$(median 0)" chromium "$(median 1)" 1.3
	id=$(eval "$boot -o id")
	script="$(PATH=$SBX_TEST_SDK/node/bin:$PATH command -v node) $root/tests/bench/action.mjs $(sbx-browser -s "$id" cdp -o value)"
	for step in 'text h1' 'click button'; do
		race 5 5 -N "sbx-browser -s $id $step" "$script ${step% *}"
		row "sbx-browser ${step% *}" "$(median 0)" Playwright "$(median 1)" 0.1
	done
}

runsc_alone() {
	# shellcheck disable=SC2086 # a command line
	$bare_runsc "$@"
}

bench_gvisor() {
	[ "$(id -u)" = 0 ] || return 0
	bare_runsc="${SBX_RUNSC:-runsc} --root $work/runsc --network=none"
	${SBX_RUNSC:-runsc} --version | head -n 1
	bundle gvisor-once true
	race 5 6 -N 'sbx-run -p gvisor -- true' "$bare_runsc run --bundle gvisor-once sbx-bench-once"
	row 'sbx-run -p gvisor -- true' "$(median 0)" 'runsc run' "$(median 1)" 1.3
	id=$(sbx-boot -p gvisor -o id)
	bundle gvisor-idle sleep 600
	runsc_alone run --detach --bundle gvisor-idle sbx-bench </dev/null >/dev/null 2>&1
	race 5 10 -N "sbx-exec -s $id -- true" "$bare_runsc exec sbx-bench true"
	row 'sbx-exec -- true' "$(median 0)" 'runsc exec' "$(median 1)" 0.5
	runsc_alone delete --force sbx-bench
	sbx-ctl stop -s "$id" >/dev/null
}

bench_docker() {
	[ "$(id -u)" != 0 ] || "$root/tests/support/dockerd.sh" "$root/tests/bench/run.sh" "$build" engine
}

# For bench_docker, which gives it an engine.
bench_engine() {
	export DOCKER_HOST="${SBX_TEST_DOCKER_HOST:?}"
	id=$(sbx-boot -p docker -o id)
	image=$(docker inspect -f '{{.Image}}' "sbx-$id")
	race 5 4 -N 'sbx-run -p docker -- true' "docker run --rm --network none $image true"
	row 'sbx-run -p docker -- true' "$(median 0)" 'docker run --rm' "$(median 1)" 1.3
	race 5 10 -N "sbx-exec -s $id -- true" "docker exec sbx-$id true"
	row 'sbx-exec -- true' "$(median 0)" 'docker exec' "$(median 1)" 0.1
}

bench_images() {
	rows "$root/tests/bench/images.sh" "$build"
}

bench_build() {
	rows "$root/tests/bench/build.sh" "$build"
}

# rows COMMAND... lays out the figures that it prints. Other lines are its complaints, and its failure is ours.
rows() {
	{ "$@" || touch unfinished; } | while read -r line; do
		IFS=, read -r what ours peer theirs target <<END
$line
END
		case $peer:$theirs in
		MiB:) printf '%-30s %8.1f MiB  %s\n' "$what" "$ours" "${target:+(target: $target)}" ;;
		*:[0-9]*) row "$what" "$ours" "$peer" "$theirs" "$target" ;;
		*) printf '%s\n' "$line" >&2 ;;
		esac
	done
	[ ! -e unfinished ]
}

import_kernel() {
	[ -e home/kernels/current ] || sbx-image kernel --download >/dev/null
}

bench_qemu() {
	import_kernel
	kvm_usable || echo 'The next rows are under emulation.'
	rows "$root/tests/bench/vm.sh" "$build" qemu
}

bench_firecracker() {
	program=${SBX_FIRECRACKER:-$(command -v firecracker)} || { echo 'There is no firecracker to measure.' && return; }
	import_kernel
	if kvm_usable; then
		rows "$root/tests/bench/vm.sh" "$build" firecracker
		return
	fi
	echo 'The next rows are nested in an emulated guest.'
	mkdir -p tree/build tree/home
	cp -R "$root/tests" "$root/build-aux" tree
	cp -R "$build/bin" "$build/tests" tree/build
	cp -R home/kernels tree/home
	cp "$program" tree/firecracker
	# On two emulated processors, about one nested guest in eight hangs or dies under load, with no sbx in it.
	rows env SBX_TEST_GUEST_CPUS=1 "$root/tests/guest/run.sh" tree tests/guest/firecracker.sh \
		env SBX_HOME=/sbx/home /sbx/tests/bench/vm.sh /sbx/build firecracker
}

echo "Linux $(uname -r), $(nproc) CPUs, uid $(id -u), limits $(sbx-boot | sbx-ctl stop -o limits)"
for part; do "bench_$part"; done
