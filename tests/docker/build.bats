#!/usr/bin/env bats
# sbx-build beside Docker: each file of dockerfiles/ must give the same tree and the same configuration.
# shellcheck disable=SC2154 # common.bash sets variables

load ../support/common
load ../support/images

setup() {
	common_setup
	own_home
	shell_layer base.tar 'd etc' 'd tmp mode=1777' 'd dev' 'd proc' 'd sys' 'd usr' 'd usr/lib' 'l lib to=usr/lib' \
		'f etc/hostname text=built' 'f etc/hosts' 'f etc/resolv.conf' 'l etc/link to=../usr/target' \
		'f etc/passwd "text=root:x:0:0::/root:/bin/sh\napp:x:1001:1002::/home/app:/bin/sh\n"' \
		'f etc/group "text=root:x:0:\napp:x:1002:\nstaff:x:50:app\n"' 'd data mode=711 owner=3:4' 'f data/old'
	docker import base.tar base >/dev/null
	sbx-image import base base.tar >/dev/null
	images tar context.tar 'f a.txt text=a mode=664' 'f b.txt text=b mode=400' 'f run.sh mode=4755' '"f" "with space"' \
		'd dir mode=750' 'd dir/sub mode=700' 'f dir/sub/deep text=deep' 'h dir/hard to=dir/sub/deep' 'd dir/empty' \
		'l dir/dangling to=/nowhere' 'f dir/.hidden' 'l link to=dir/sub/deep' 'l dirlink to=/dir'
	mkdir context
	tar -C context -xpf context.tar
	images tar context/plain.tar 'd in mode=750 owner=11:12' 'f in/file text=x owner=13:14' 'l in/link to=file'
	gzip -c context/plain.tar >context/packed.tar.gz
	gzip -c context/a.txt >context/single.gz
}

# The engine has BuildKit, even where the client lacks the plug-in for it.
with_buildkit() {
	tar -C context -c . | curl -sS --noproxy '*' --unix-socket "${DOCKER_HOST#unix://}" --data-binary @- \
		-H 'Content-Type: application/x-tar' 'http://engine/build?version=2&t=theirs&networkmode=none&buildargs=%7B%22GIVEN%22:%22given%22%7D' >answer
	not grep '"error' answer
}

# Names, types, modes, owners, link counts, targets and contents.
described() {
	(cd "$(tree_of "$1")" && find . -mindepth 1 \( -type d -printf '%p %M %U:%G\n' -o -printf '%p %M %U:%G %n %l\n' \) &&
		find . -type f -exec md5sum {} +) | sort
	sbx-image list "$1" | jq -S .config
}

agree() {
	docker save theirs | sbx-image import theirs - >/dev/null || return
	sbx-build -p "${1-ns}" --build-arg GIVEN=given ours context >/dev/null 2>said || not cat said || return
	described theirs >expected
	described ours | diff -u expected -
}

@test "each Dockerfile gives what BuildKit makes of it" {
	files=("$ROOT"/tests/docker/dockerfiles/*)
	[ ${#files[@]} = 12 ]
	version=$(docker version -f '{{.Server.Version}}')
	for file in "${files[@]}"; do
		[[ ${file##*/} != documents || ${version%%.*} -ge 23 ]] || continue
		echo "building ${file##*/}"
		cp "$file" context/Dockerfile
		with_buildkit
		agree || differing+=("${file##*/}")
	done
	[ -z "${differing[*]}" ]
}

@test "a RUN on the Docker provider gives the same files" {
	printf '%s\n' 'FROM base' 'RUN echo new >/new && chown 7:8 /new && rm /data/old' >context/Dockerfile
	with_buildkit
	agree docker
}

# It is the client that reads this file.
@test "a .dockerignore leaves out what it does for Docker" {
	chmod u-s context/run.sh
	mkdir -p context/{node_modules/{a,keep/in},src/{node_modules,gen},docs}
	touch context/{node_modules/{a/x,keep/in/y},src/{node_modules/z,gen/1.go,a.go,a.log,é.c},docs/{a.md,README.md},top.log,'#x'}
	printf '%s\r\n' $'\xef\xbb\xbf# comment' '#x' '**/node_modules' '!node_modules/keep/in' ' /*.log ' ./docs/ '! docs/READ*' \
		'src/gen/**' '[a-b].txt' 'src/?.c' 'dir/*/deep' '*.tar*' '!packed.*' Dockerfile >context/.dockerignore
	printf '%s\n' 'FROM scratch' 'COPY . /' >context/Dockerfile
	DOCKER_BUILDKIT=0 docker build -q -t theirs context
	agree
	[[ $(names_in ours) == *' docs docs/README.md '*' node_modules node_modules/keep '* ]]
}
