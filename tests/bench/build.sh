#!/bin/bash
# build.sh BUILD measures sbx-build beside Docker's two builders, in the lines that images.sh prints. The
# comparison needs root. Each build has 20 steps after its FROM: 14 of RUN, 4 of COPY, a WORKDIR and an ENV.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
export PATH=$build/bin:$PATH:/usr/sbin SBX_PROVIDER=ns
# shellcheck source=build-aux/common.sh
. "$root/build-aux/common.sh"
# shellcheck source=tests/bench/timing.bash
. "$root/tests/bench/timing.bash"

# The engine has BuildKit, even where the client lacks the plug-in for it.
buildkit() {
	curl -sS --noproxy '*' --unix-socket "${DOCKER_HOST#unix://}" --data-binary @steps.tar -o answer \
		-H 'Content-Type: application/x-tar' "http://engine/build?version=2&t=steps&networkmode=none&nocache=$1"
	! grep '"error' answer >&2
}

classic() { DOCKER_BUILDKIT=0 docker build -q --network none -t steps --no-cache="$1" steps 2>/dev/null; }

make_steps() {
	mkdir -p base/bin steps
	cp "$(command -v busybox)" base/bin/sh
	sbx-image import base base >/dev/null
	printf '%s\n' 'FROM base' 'WORKDIR /app' 'ENV A=b' >steps/Dockerfile
	for n in {1..18}; do
		echo "$n" >"steps/$n"
		if ((n % 4)); then echo "RUN echo $n >$n"; else echo "COPY $n ."; fi
	done >>steps/Dockerfile
	tar -C steps -cf steps.tar .
}

compare() {
	tar -C base -c . | docker import - base >/dev/null
	for _ in 1 2 3; do
		timed first sbx-build steps steps --no-cache
		timed first.buildkit buildkit 1
		timed first.classic classic true
		for _ in 1 2 3; do
			timed cached sbx-build steps steps
			timed cached.buildkit buildkit 0
			timed cached.classic classic false
		done
	done
	for kind in first cached; do
		row "$kind build of 20 steps" $kind BuildKit $kind.buildkit 0.3
		row "$kind build of 20 steps" $kind 'classic builder' $kind.classic 0.3
	done
}

# The figure is that of the largest of sbx-build and the processes that it waits for.
many_files() {
	mkdir many
	for n in {1..200}; do
		mkdir "many/$n"
		(cd "many/$n" && seq 1000 | xargs touch)
	done
	printf '%s\n' 'FROM base AS first' 'COPY . /many' 'RUN echo >/many/new' 'FROM base' 'COPY --from=first /many /many' \
		>many/Dockerfile
	for kind in first cached; do
		/usr/bin/time -f %M -o peak sbx-build many many >/dev/null
		awk -v what="$kind build, 200,000 files" '{ printf "%-30s %8.1f MiB RSS  (target: under 64)\n", what, $1 / 1024 }' peak >&2
	done
}

make_steps
[ -z "${SBX_TEST_DOCKER_HOST-}" ] || compare
many_files
