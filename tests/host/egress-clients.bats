#!/usr/bin/env bats
# Real programs through sbx-egress and sbx-port, with the proxy's variables and without.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/internet

setup() {
	need_internet
	common_setup
	boot -i host
	egress --allow pkg.test
}

teardown() {
	[ -z "${server-}" ] || kill "$server"
	common_teardown
}

need() { [ -x "$1" ] || skip "${1##*/} is not installed"; }

# both_ways SCRIPT runs it with the variables and without, and asserts that it took those two routes.
both_ways() {
	inside "cd \$(mktemp -d); $1" && inside "cd \$(mktemp -d); exec env -i PATH=\$PATH HOME=\$PWD sh -c \"\$SCRIPT\"" -e "SCRIPT=$1" &&
		[[ $(decisions verdict,route | tr ' ' '\n' | sort -u | xargs) =~ ^allow,(connect\ allow,direct|direct\ allow,http)$ ]]
}

make_repository() {
	git init -q work
	echo content >work/file
	git -C work add file
	git -C work -c user.name=test -c user.email=test@example.org commit -qm first
	git clone -q --bare work "$1"
	git -C "$1" update-server-info
}

# Makes keys and a configuration for sshd in the working directory, with DIR for what that is called there.
prepare_sshd() {
	ssh-keygen -q -t ed25519 -N '' -f key
	printf '%s\n' "HostKey $1/key" "AuthorizedKeysFile $1/key.pub" 'StrictModes no' 'PidFile none' >sshd_config
	SSH='ssh -F none -i key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error'
}

@test "pip installs over TLS" {
	[ -d /usr/lib/python3/dist-packages/pip ] || skip 'pip is not installed'
	need_certificate
	mkdir -p wheel/tiny-1.dist-info "$NET/www/simple/tiny"
	echo 'print("imported")' >wheel/tiny.py
	printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' >wheel/tiny-1.dist-info/METADATA
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >wheel/tiny-1.dist-info/WHEEL
	: >wheel/tiny-1.dist-info/RECORD
	(cd wheel && /usr/bin/python3 -m zipfile -c "$NET/www/simple/tiny/tiny-1-py3-none-any.whl" ./*)
	both_ways '/usr/bin/python3 -m pip install -q --disable-pip-version-check --no-cache-dir --cert /workspace/site.pem \
		-i https://pkg.test/simple -t . tiny && /usr/bin/python3 -c "import tiny" | grep imported'
}

@test "git clones over HTTP" {
	need /usr/bin/git
	make_repository "$NET/www/repo.git"
	both_ways 'git clone -q http://pkg.test/repo.git && grep content repo/file'
}

@test "apt fetches a package" {
	need /usr/bin/apt-get
	mkdir -p tiny/DEBIAN "$NET/www/debs"
	printf 'Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >tiny/DEBIAN/control
	deb=$NET/www/debs/tiny.deb
	dpkg-deb -b tiny "$deb"
	{ cat tiny/DEBIAN/control && printf 'Filename: tiny.deb\nSize: %s\nSHA256: %.64s\n' "$(stat -c %s "$deb")" "$(sha256sum "$deb")"; } \
		>"$NET/www/debs/Packages"
	both_ways 'mkdir -p etc/apt var/lib/apt/lists/partial var/cache/apt; : >status
		echo "deb [trusted=yes] http://pkg.test/debs ./" >etc/apt/sources.list
		apt="apt-get -qq -o Dir=$PWD -o Dir::State::status=$PWD/status"
		$apt update && $apt download tiny && dpkg-deb -f tiny_*.deb Package | grep tiny'
}

@test "curl with no environment and Node's fetch get out, and get a 403 where they may not" {
	need /usr/bin/node
	need_certificate
	[ "$(inside 'env -i curl -s --cacert site.pem https://pkg.test/')" = 'site 10.77.0.1' ]
	run -0 inside 'NODE_EXTRA_CA_CERTS=site.pem node --no-warnings --input-type=module -e "
		for (const url of [\"https://pkg.test/\", \"http://other.test/\"]) console.log(await (await fetch(url)).text())"'
	[[ $output == 'site 10.77.0.1'*'other.test:80: no --allow rule matches'* ]]
	[ "$(decisions)" = 'pkg.test,443,allow,ok,direct pkg.test,443,allow,ok,direct other.test,80,deny,policy,direct' ]
}

@test "git clones over SSH" {
	need "$(PATH=$PATH:/usr/sbin command -v sshd)"
	[ "$EUID" != 0 ] || skip 'sshd needs an account of its own for root, so the part "separate" runs this'
	make_repository repo.git
	prepare_sshd "$PWD"
	"$(PATH=$PATH:/usr/sbin command -v sshd)" -De -f sshd_config -o ListenAddress=10.77.0.1:22 2>sshd.log 3>&- &
	server=$!
	eventually grep -q listening sshd.log
	sbx-fs put -s "$id" key key
	inside "git clone -q $(id -un)@pkg.test:$PWD/repo.git && grep content repo/file" -e "GIT_SSH_COMMAND=$SSH"
	[ "$(decisions)" = pkg.test,22,allow,ok,direct ]
}

@test "sbx-port is a ProxyCommand for ssh" {
	need "$(PATH=$PATH:/usr/sbin command -v sshd)"
	prepare_sshd /workspace
	for file in key key.pub sshd_config "$(PATH=$PATH:/usr/sbin command -v sshd)"; do sbx-fs put -s "$id" "$file" .; done
	sbx-exec -s "$id" --detach -- /workspace/sshd -De -f sshd_config -p 2222
	eventually sbx-port -s "$id" 2222 </dev/null
	head -c 3M /dev/urandom >in
	# shellcheck disable=SC2086 # a command line
	$SSH -o 'ProxyCommand=sbx-port -s %h %p' -p 2222 "user@$id" 'hostname; cat' <in >out
	cmp out <(echo "$id" && cat in)
}
