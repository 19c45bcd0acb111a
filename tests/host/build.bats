#!/usr/bin/env bats
# sbx-build. tests/docker/build.bats compares what each instruction does with Docker.
# shellcheck disable=SC1003,SC2016,SC2154 # code for other shells, and variables of common.bash

load ../support/common
load ../support/images

setup() {
	common_setup
	own_home
	mkdir dir
}

dockerfile() { printf '%s\n' "$@" >dir/Dockerfile; }

# counts [OPTION...] builds "app", and prints how many steps were built and how many were cached.
counts() { sbx-build app dir -o built,cached "$@"; }

in_app() { sbx-run -i app -c "$1" </dev/null; }

cached_steps() { find "$SBX_HOME/images" -maxdepth 1 -name 'build-step.*' | wc -l; }

# fails CODE PATTERN [OPTION...]
fails() {
	run -1 --separate-stderr sbx-build app dir "${@:3}"
	is ".name == \"app\" and .error.code == \"$1\""
	[[ $stderr == *$2* ]] || {
		echo "expected $2, but got $stderr"
		return 1
	}
}

@test "an image is built from stages, and has their files and its configuration" {
	echo source >dir/in
	dockerfile 'ARG WORD=default' 'FROM default AS tools' 'ARG WORD' 'COPY in /' 'RUN echo "$WORD $(cat /in) $(id -u)" >/out' \
		'FROM default AS unused' 'RUN false' \
		'FROM default' 'WORKDIR /app' 'COPY --from=tools --chmod=a=r /out .' 'ARG WORD' 'ENV A="1 $WORD"' 'USER user' \
		'LABEL team=qa' 'SHELL ["/bin/sh", "-ec"]' 'ENTRYPOINT ["cat"]' 'CMD ["out"]'
	run -0 --separate-stderr sbx-build app dir --build-arg WORD=given
	[ -z "$stderr" ]
	is '.name == "app" and .kind == "build" and .built == 4 and .cached == 0 and .files > 10'
	is '.config | del(.env[0]) == {env: ["A=1 given"], entrypoint: ["cat"], cmd: ["out"], shell: ["/bin/sh", "-ec"],
		labels: {team: "qa"}, workdir: "/app", user: "user"}'
	[ "$(sbx-run -i app </dev/null)" = 'given source 0' ]
	[ "$(in_app 'echo $(id -un) $(stat -c %a out) $WORD /in*')" = 'user 444 /in*' ]
	[ "$(sbx-image list -o name | xargs)" = 'default host app' ]

	[ "$(counts --target tools --build-arg WORD=given)" = 0,2 ]
	[ "$(in_app 'cat /in; id -u' | xargs)" = 'source 0' ]
}

# The engine that tests/docker has may be too old for these.
@test "here-documents are scripts, programs, a command's input and files" {
	sed 's/^FROM base/FROM default/; s/$/\r/' "$ROOT/tests/docker/dockerfiles/documents" >dir/Dockerfile
	sbx-build app dir
	in_app 'cd /; grep "" one a b stdin program conf/*; stat -c %a conf/*' | diff - <(
		printf '%s\n' 'one:hello world' one:two a:world 'b:$WHO' program:program 'conf/first:$WHO' \
			"conf/plain:\"world\" \$WHO 'default'" conf/second:world 755 644 755
	)
}

@test "a step is cached by its parent, its text and the contents of its inputs" {
	echo one >dir/a
	mkdir dir/sub
	dockerfile 'FROM default' 'RUN cat /proc/sys/kernel/random/uuid >/first' 'COPY a sub /in/' 'ARG N' 'RUN cat /in/a >/last'
	[ "$(counts)" = 3,0 ]
	version=$(sbx-image list app -o version)
	first=$(in_app 'cat /first')
	touch -d yesterday dir/a dir/unused
	[ "$(counts)" = 0,3 ]
	[ "$(sbx-image list app -o version)" = "$version" ]

	echo two >dir/a
	touch -d yesterday dir/a
	[ "$(counts)" = 2,1 ]
	[ "$(in_app 'cat /last /first' | xargs)" = "two $first" ]
	chmod +x dir/a
	[ "$(counts)" = 2,1 ]
	ln -s a dir/sub/link
	[ "$(counts)" = 2,1 ]
	[ "$(counts --build-arg N=sesame)" = 1,2 ]
	[ "$(counts -e SECRET=sesame)" = 3,0 ]
	eventually no_sandboxes
	not with_power grep -rq sesame "$SBX_HOME"
	sed -i 's,/last,/other,' dir/Dockerfile
	[ "$(counts)" = 1,2 ]

	[ "$(counts --no-cache)" = 3,0 ]
	[ "$(counts)" = 0,3 ]
	[ "$(in_app 'cat /first')" != "$first" ]
	sbx-image remove default
	[ "$(counts)" = 3,0 ]
}

@test "--pull leaves an image that was made here, and refuses one from an unknown registry" {
	dockerfile 'FROM scratch' 'WORKDIR /a'
	sbx-build stored dir
	dockerfile 'FROM stored'
	run -0 --separate-stderr sbx-build app dir --pull
	[[ -z $stderr && $(names_in app) == a ]]
	sbx-image export stored | sbx-image import stored -
	run -1 --separate-stderr sbx-build refused dir --pull
	is '.error.code == "invalid" and .line == 1 and (.error.message | test("which registry"))'
	[ ! -L "$SBX_HOME/images/refused" ]
}

@test "a step that was never synced is trusted only until the host boots again" {
	dockerfile 'FROM scratch' 'WORKDIR /a' 'COPY absent /'
	fails not_found 'line 3'
	[ "$(cat "$SBX_HOME"/images/build-step.*/cached)" = "$(cat /proc/sys/kernel/random/boot_id)" ]
	dockerfile 'FROM scratch' 'WORKDIR /a'
	for step in "$SBX_HOME"/images/build-step.*; do printf earlier >"$step/cached"; done
	[ "$(counts)" = 1,0 ]
	[ "$(cat "$SBX_HOME"/images/build-step.*/cached)" = synced ]
}

@test "gc frees cached steps, and the image stays whole" {
	dockerfile 'FROM scratch AS big' 'COPY Dockerfile /a' 'FROM default' 'COPY --from=big /a /b'
	[ "$(counts)" = 2,0 ]
	versions=$(stored_images | wc -l)
	sbx-ctl gc
	[ "$(cached_steps)" = 2 ]
	touch -h -d '8 days ago' "$SBX_HOME"/images/build-step.*
	[ "$(counts --target big)" = 0,1 ]
	sbx-ctl gc
	[ "$(cached_steps)" = 1 ]
	[ "$(counts)" = 1,1 ]
	sbx-ctl gc --max-size 1T
	[ "$(cached_steps) $(stored_images | wc -l)" = "0 $((versions - 1))" ]
	in_app 'cat /b' | cmp - dir/Dockerfile
}

@test "a failed step shows its line and its last output, and keeps the old image and the steps before it" {
	dockerfile 'FROM default' 'RUN echo old >/file'
	version=$(sbx-build app dir -o version)
	dockerfile 'FROM default' 'RUN echo new >/file' '' 'RUN seq 30; printf "bad\\033[2J" >&2; \' 'exit 7'
	fails invalid 'line 4: RUN seq 30;*status 7'
	is '.line == 4 and .step == 3 and .exit_code == 7 and (.stdout | startswith("11\n") and endswith("30\n"))'
	[[ $stderr == $'sbx-build: > 11\n'*'> bad\x1b[2J'* ]]
	[ "$(sbx-image list app -o version) $(in_app 'cat /file')" = "$version old" ]
	no_sandboxes
	dockerfile 'FROM default' 'RUN echo new >/file' 'RUN ["absent"]'
	fails not_found 'line 3'
	is '.cached == 1 and .exit_code == 127'
}

@test "what is not supported is refused with its line before any step runs" {
	while IFS='|' read -r code line pattern; do
		dockerfile 'FROM default AS a' 'RUN true' "$line"
		fails "$code" "Dockerfile: line 3: *$pattern"
	done <<-'END'
		unsupported|EXPOSE 80|buildah or Docker*sbx-image import
		unsupported|RUN --mount=type=cache,target=/a true|--mount*buildah
		unsupported|FROM --platform=linux/arm64 default|--platform
		unsupported|ADD https://pkg.test/a /|only local files
		invalid|COPY a|a source and a destination
		invalid|COPY --from=a x y|no earlier stage
		invalid|COPY --chmod=999 a b|no mode
		invalid|ENV A="b|" is missing
		invalid|ENV A=b c|not NAME=VALUE
		invalid|WORKDIR ${A:x}|no form of variable
		invalid|SHELL bash -c|JSON array
		invalid|CMD ["a", 1]|not a string
		invalid|RUN <<EOF|never ends
		invalid|FROM default AS A|called A too
		invalid|USER|needs an argument
	END
	iconv -t UTF-16 <<<'FROM default' >dir/Dockerfile
	fails invalid 'save the file as UTF-8'
	[ ! -e "$SBX_HOME/images" ]
}

@test "steps are records, which build what their Dockerfile does, and are taken as they are" {
	dockerfile 'FROM default' 'ENV A=1' 'RUN echo $A >/a' 'COPY Dockerfile /$A'
	[ "$(counts)" = 2,0 ]
	[ "$(sbx-build app dir --print-steps | counts --steps -)" = 0,2 ]
	echo '[{"op":"from","image":"default"}, {"op":"env","pairs":["A=\"$B"]}, {"op":"run","argv":["touch","/made"]},
		{"op":"copy","documents":[{"name":"n","text":"$A"}],"dest":"/$A/"}]' >steps
	[ "$(counts --steps steps)" = 2,0 ]
	[ "$(in_app 'echo $A /made* $(cat /\$A/n)')" = '"$B /made $A' ]
	echo '{"op":"from","image":"default"} {"op":"run","script":"true","user":"a"}' >steps
	fails unsupported 'step 2: *"user"' --steps steps
}

@test "a COPY cannot reach outside its directory" {
	mkdir outside dir/sub
	echo secret | tee outside/secret secret >dir/ignored
	echo ignored >dir/.dockerignore
	ln -s ../outside dir/up
	ln -s "$PWD/outside" dir/absolute
	ln -s ../../secret dir/sub/file
	ln -s ../ignored dir/sub/hidden
	for source in up/secret absolute/secret sub/file sub/hidden ignored "$PWD/secret"; do
		dockerfile 'FROM scratch' "COPY $source /got"
		fails not_found "within the build's directory"
	done
	for source in ../secret sub/../../secret '../*'; do
		dockerfile 'FROM scratch' "ADD $source /got"
		fails denied "outside the build's directory"
	done
	dockerfile 'FROM scratch' 'COPY . up/* */secre? sub/* /got/'
	sbx-build app dir
	[ "$(names_in app)" = "got$(printf ' got/%s' .dockerignore Dockerfile absolute sub sub/file sub/hidden up)" ]
	not with_power grep -rqx secret "$SBX_HOME/images/.store"

	dockerfile 'FROM scratch' 'COPY . /'
	SBX_HOME=$PWD/dir/sub/home fails denied 'sub/home is SBX_HOME'
	mkdir -p dir/sub/home/secrets
	echo secret >dir/sub/home/secrets/seed
	ln -s sub/home/secrets dir/short
	for source in sub/home/secrets 'sub/*/*/seed' short/seed; do
		dockerfile 'FROM scratch' "COPY $source /got/"
		SBX_HOME=$PWD/dir/sub/home fails denied 'sub/home is SBX_HOME'
	done
	[ ! -L dir/sub/home/images/app ]
}

@test "links in a stage or an archive lead to no file of the host's" {
	mkdir -m 777 outside
	echo secret >outside/secret
	images tar dir/a.tar "l out to=$PWD/outside" 'f out/unpacked'
	ln -s "$PWD/outside" dir/out
	ln -s "$PWD/outside/written" dir/file
	dockerfile 'FROM scratch AS links' 'COPY . /' 'COPY Dockerfile /out/' 'COPY Dockerfile /file' 'ADD a.tar /x' \
		'FROM scratch' 'COPY --from=links /out/secret /'
	fails not_found 'line 7'
	is '.built == 4'
	[ "$(ls outside)" = secret ]
}

@test "a COPY does not put a directory in the place of a file, or the reverse" {
	mkdir -p dir/a/etc/passwd dir/b
	touch dir/b/etc
	dockerfile 'FROM default' 'COPY a /'
	fails exists '/etc/passwd is no directory'
	dockerfile 'FROM default' 'COPY b /'
	fails exists '/etc is a directory'
	dockerfile 'FROM default' 'COPY Dockerfile b/etc /one'
	fails invalid 'ends with /'
	dockerfile 'FROM default' 'COPY --chown=absent b /b'
	fails not_found 'no user absent'
}

@test "nothing that a sandbox's start writes ends up in the image" {
	shell_layer bare.tar
	shell_layer named.tar 'd etc' 'f etc/hostname text=kept mode=600' 'l etc/hosts to=hostname' 'f etc/passwd'
	for base in bare named; do
		sbx-image import $base $base.tar
		dockerfile "FROM $base" 'RUN grep -q localhost /etc/hosts && touch /made' 'RUN <<END' '#!/bin/sh' 'rm /made' END
		sbx-build app dir
		[ "$(names_in app)" = "$(names_in $base)" ]
	done
	[ "$(with_power sh -c 'cd "$0/etc" && stat -c %a,%s hostname passwd && cat hosts' "$(tree_of app)" | xargs)" = '600,4 644,0 kept' ]
}

@test "owners that the caller's ids cannot hold are noted, also across stages" {
	dockerfile 'FROM scratch AS a' 'COPY --chown=70000:70001 Dockerfile /a' 'FROM scratch' 'COPY --from=a /a /b'
	sbx-build app dir
	output=$(cat "$SBX_HOME"/images/.store/*/*/notes)
	[ "$(field '"\(.path) \(.uid):\(.gid)"' | sort | xargs)" = '/a 70000:70001 /b 70000:70001' ]
}

@test "a build of more steps than an image has layers keeps all their files" {
	mapfile -t lines < <(seq -f 'COPY Dockerfile /in/%g' 23)
	dockerfile 'FROM default' "${lines[@]}" 'RUN rm /in/20' 'COPY Dockerfile /in/last'
	[ "$(counts)" = 25,0 ]
	[ "$(counts)" = 0,25 ]
	[ "$(in_app 'ls /in | wc -l')" = 23 ]
}

@test "a RUN is under the given limits" {
	dockerfile 'FROM default' 'RUN sleep 600'
	run -1 --separate-stderr sbx-build app dir --ttl 1s
	[[ $stderr == *'line 2: '* && ! -L $SBX_HOME/images/app ]]
	eventually no_sandboxes
}

@test "progress shows on a terminal" {
	dockerfile 'FROM default' 'WORKDIR /a' 'RUN echo $((6 * 7))'
	run -0 /usr/bin/python3 -IS "$ROOT/tests/support/terminal.py" -- sbx-build app dir -o name
	[[ $output == *'[2/3] WORKDIR /a'*'[3/3] RUN echo'*42*app* ]]
	run -0 --separate-stderr sbx-build app dir --stream
	[[ $stderr == *'[3/3] RUN echo $((6 * 7)) (cached)' ]]
}

@test "a signal leaves no sandbox and no image, and the next build goes on from the cache" {
	dockerfile 'FROM default' 'WORKDIR /a' 'ARG WAIT=600' 'RUN echo waiting; sleep $WAIT'
	for signal in INT KILL; do
		env --default-signal=INT sbx-build app dir --stream 2>"said.$signal" 3>&- &
		eventually grep -qx waiting "said.$signal"
		kill -s $signal $!
		wait $! || status=$?
		[ "$(kill -l "$status")" = $signal ]
		eventually no_sandboxes
		[ ! -L "$SBX_HOME/images/app" ]
	done
	[ "$(counts --build-arg WAIT=0)" = 1,1 ]
}

@test "builds of the same steps can run at once, beside gc" {
	dockerfile 'FROM default' 'RUN echo a >/a' 'COPY Dockerfile /b' 'RUN cat /a /b >/c'
	pids=()
	for name in one two app; do
		sbx-build $name dir --no-cache 3>&- &
		pids+=($!)
	done
	for _ in 1 2 3; do sbx-ctl gc --max-size 1T; done
	for pid in "${pids[@]}"; do wait "$pid"; done
	for name in one two app; do [ "$(sbx-run -i $name -c 'wc -l </c' </dev/null)" = 5 ]; done
}

@test "the recipes of examples/images build, on a base whose apt only notes what it is asked" {
	boot
	need_separate_accounts
	sbx-ctl stop -s "$id"
	shell_layer debian.tar 'd etc' 'f etc/passwd "text=root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/:/bin/sh\n"' \
		'f bin/apt-get mode=755 "text=#!/bin/sh\necho $* >>/asked"' 'f bin/useradd mode=755 text=#!/bin/sh' \
		'f bin/install mode=755 text=#!/bin/sh' 'f bin/usermod mode=755 text=#!/bin/sh' 'f bin/pip mode=755 text=#!/bin/sh' \
		'f etc/group "text=root:x:0:\nuser:x:1000:\n"'
	sbx-image import stand-in debian.tar
	make -s -C "$ROOT/examples/images" PACKAGES='jq ed' OPTIONS='--build-arg DEBIAN=stand-in --no-policy'
	[[ $(sbx-run -i base -c 'id -un; pwd; cat /asked; ls /etc/sudoers.d' </dev/null) == user?/workspace*'jq ed'*sudo?user ]]
	sbx-run -i browser -- /bin/sh -c 'grep chromium /asked' </dev/null
	sbx-run -i docker -- /bin/sh -c 'grep docker.io /asked' </dev/null

	run -2 sbx-templates base browser
	[[ $output == *'no template "browser"'* ]]
	[ "$(sbx-templates code-interpreter-v1 --build-arg DEBIAN=stand-in -o name)" = code-interpreter-v1 ]
	[ "$(sbx-templates base --build-arg DEBIAN=stand-in -o built,config.workdir)" = 1,/home/user ]
}

@test "a scope keeps a cache apart, --max-size counts all stages, and --no-pull fetches nothing" {
	head -c 600000 /dev/urandom >big
	printf '%s\n' 'FROM scratch AS one' 'COPY big /' 'FROM scratch' 'COPY --from=one big /copy' >Dockerfile
	run -1 --separate-stderr sbx-build app --max-size 1M
	is '.error.code == "limit" and .line == 4'
	[ ! -L "$SBX_HOME/images/app" ]
	[ "$(for scope in a a b; do sbx-build app --cache-scope $scope -o cached; done | xargs)" = '0 2 0' ]
	run -1 --separate-stderr sbx-build app --no-pull -f - <<<'FROM absent'
	is '.error.code == "not_found" and (.error.message | test("pull absent") | not)'
}
