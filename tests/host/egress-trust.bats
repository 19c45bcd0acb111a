#!/usr/bin/env bats
# Real programs trust a sandbox's CA with no set-up, and still trust the image's roots.
# shellcheck disable=SC2016,SC2030,SC2031,SC2154 # code for the shell inside, and variables of common.bash
load ../support/common
load ../support/images
load ../support/internet
load ../support/secrets

SDK=${SBX_TEST_SDK:-$BUILD/sdk}

setup() { use_secret; }

need() { [ -e "$1" ] || skip "${1##*/} is not installed"; }

# The site's certificate stands for the host's public roots, unless ROOTS is empty. The image shows those
# read-only, and KEY_STORE as Java's. The proxy opens TLS only for pkg.test.
start() {
	need_root 'changing the roots of the host, in a mount namespace'
	mkdir -p -m 755 certs
	rm -rf certs/*
	[ -z "${KEY_STORE-}" ] || install -D -m 644 "$KEY_STORE" certs/java/cacerts
	[ -z "${ROOTS-yes}" ] || install -m 644 <(cat /etc/ssl/certs/ca-certificates.crt "$NET/site.pem") certs/ca-certificates.crt
	id=$(unshare --mount sh -ec 'mount --bind certs /etc/ssl/certs; exec "$@"' - \
		sbx-boot -o id --ttl 10m -i host "${SECRET[@]}" --allow other.test "$@")
	sbx-fs put -s "$id" "$NET/site.pem" site.pem
}

# both_sites SCRIPT [OPTION...] runs a client against each $SITE. The sites have nothing for it, so it may fail.
both_sites() {
	inside "$1; true" -e SITE=pkg.test --timeout 100 "${@:2}"
	arrived pkg.test "$VALUE" || return
	inside "$1; true" -e SITE=other.test --timeout 100 "${@:2}"
	arrived other.test sbx_secret_
}

CURL='curl -sS -H "Authorization: $FLOWER" https://$SITE/'
WGET='wget -nv -O- --header "Authorization: $FLOWER" https://$SITE/'
APT='mkdir -p /tmp/a && echo "machine $SITE login u password $FLOWER" >/tmp/a/auth &&
	/usr/lib/apt/apt-helper -o Dir::Etc::netrc=/tmp/a/auth download-file https://$SITE/ /tmp/a/$SITE'

@test "curl, wget, git and apt, also without variables, through sudo, and where the roots cannot be changed" {
	for program in /usr/bin/{curl,wget,git,sudo} /usr/lib/apt/apt-helper; do need "$program"; done
	start
	both_sites "$CURL"
	both_sites "$WGET"
	both_sites 'git -c http.extraHeader="Authorization: $FLOWER" ls-remote https://$SITE/repo.git'
	both_sites "$APT"
	both_sites "env -i $CURL"
	both_sites "env -i $WGET"
	both_sites "sudo SITE=\$SITE sh -c '$CURL'" -u root
	inside 'test ! -e /etc/sudoers.d/sbx-trust || test "$(stat -c %a /etc/sudoers.d/sbx-trust)" = 440' -u root
	sbx-egress off -s "$id"
	inside 'cat /etc/ssl/certs/ca-certificates.crt' | cmp - certs/ca-certificates.crt

	ROOTS='' start -e SSL_CERT_FILE=/workspace/site.pem
	for client in "$CURL" "$WGET" "$APT"; do both_sites "$client"; done
}

@test "Python's urllib, requests and httpx, pip and uv" {
	need "$SDK/python/requests"
	start --mount "$SDK/python:/sdk:ro" -e PYTHONPATH=/sdk
	request='"https://" + os.environ["SITE"], headers={"Authorization": os.environ["FLOWER"]}'
	both_sites "/usr/bin/python3 -c 'import os, urllib.request as u; u.urlopen(u.Request($request))'"
	both_sites "/usr/bin/python3 -c 'import os, requests; requests.get($request)'"
	both_sites "/usr/bin/python3 -c 'import os, httpx; httpx.get($request)'"
	both_sites '/usr/bin/python3 -m pip download -q --disable-pip-version-check -i https://u:$FLOWER@$SITE/simple tiny'
	both_sites 'echo tiny | /sdk/bin/uv pip compile -q --python /usr/bin/python3 --index-url https://u:$FLOWER@$SITE/simple -'
}

@test "git and pip still trust the roots that their own settings name" {
	need /usr/bin/git
	ROOTS='' start
	git='git -c http.extraHeader="Authorization: $FLOWER" ls-remote https://$SITE/repo.git'
	run -128 inside "$git" -e SITE=other.test
	[[ $output == *certificate* ]]
	inside 'git config --global http.sslcainfo /workspace/site.pem'
	both_sites "$git"
	inside 'rm ~/.gitconfig && mkdir ~/.pip && printf "[global]\r\ncert=/workspace/site.pem\r\n" >~/.pip/pip.conf'
	both_sites '/usr/bin/python3 -m pip download -q --disable-pip-version-check -i https://u:$FLOWER@$SITE/simple tiny'
}

@test "Node and npm, beside a file of the sandbox's own" {
	need /usr/bin/npm
	start -e NODE_EXTRA_CA_CERTS=/workspace/site.pem
	script='node -e "fetch(\`https://$SITE/\`, { headers: { authorization: process.env.FLOWER } })"'
	both_sites "$script"
	both_sites 'npm view tiny --registry https://$SITE/ --//$SITE/:_authToken=$FLOWER --update-notifier=false'
	inside "$script" -e SITE=pkg.test -e NODE_EXTRA_CA_CERTS=/dev/null
	arrived pkg.test "$VALUE"
}

@test "Go" {
	go=$(realpath -e "$(command -v go)") && [[ $go == /usr/* ]] || skip 'Go is not installed below /usr'
	start
	both_sites "GOFLAGS=-mod=mod GONOSUMDB=* GOPROXY=https://u:\$FLOWER@\$SITE $go list -m example.org/tiny@v1.0.0"
}

@test "cargo" {
	cargo=$(rustup which cargo 2>/dev/null || command -v cargo) || skip 'cargo is not installed'
	for site in pkg.test other.test; do
		mkdir -p "$NET/www/$site"
		echo "{\"dl\":\"https://$site/dl\",\"api\":\"https://$site\"}" >"$NET/www/$site/config.json"
	done
	start
	sbx-fs put -s "$id" "$(realpath "$cargo")" cargo
	both_sites './cargo owner --list --index sparse+https://$SITE/$SITE/ --token $FLOWER tiny'
}

@test "Java, beside options and a key store of the sandbox's own" {
	need /usr/bin/javac
	cat >Get.java <<-'END'
		class Get {
			public static void main(String[] sites) throws Exception {
				for (String site : sites) {
					var connection = new java.net.URL("https://" + site + "/").openConnection();
					connection.setRequestProperty("Authorization", System.getProperty("kept") + System.getenv("FLOWER"));
					connection.getInputStream().read();
				}
			}
		}
	END
	javac -J-XX:TieredStopAtLevel=1 Get.java
	keytool -J-XX:TieredStopAtLevel=1 -importcert -noprompt -file "$NET/site.pem" -keystore own.jks -storetype JKS -storepass its-own
	keytool -J-XX:TieredStopAtLevel=1 -importcert -noprompt -file "$NET/site.pem" -keystore usual -storetype JKS -storepass changeit
	start
	sbx-fs put -s "$id" Get.class .
	inside 'java Get pkg.test other.test'
	grep 'other.test nullsbx_secret_' "$NET/credentials"
	arrived pkg.test "null$VALUE"
	KEY_STORE=usual start
	sbx-fs put -s "$id" Get.class .
	inside 'env -i FLOWER=$FLOWER java -Dkept=bare Get pkg.test other.test'
	grep 'other.test baresbx_secret_' "$NET/credentials"
	arrived pkg.test "bare$VALUE"
	sbx-egress off -s "$id"
	inside 'cat /etc/ssl/certs/java/cacerts' | cmp - usual
	ROOTS='' start
	sbx-fs put -s "$id" Get.class own.jks .
	inside 'java Get pkg.test other.test' \
		-e 'JAVA_TOOL_OPTIONS=-Dkept=yes -Djavax.net.ssl.trustStore=/workspace/own.jks -Djavax.net.ssl.trustStorePassword=its-own'
	grep 'other.test yessbx_secret_' "$NET/credentials"
	arrived pkg.test "yes$VALUE"
}

@test "Java's key stores get the CA in either format, and are as they were after off, with a command's own changes" {
	need /usr/bin/keytool
	keys() { keytool -J-XX:TieredStopAtLevel=1 -J-Dkeystore.pkcs12.{certProtection,mac}Algorithm=NONE -noprompt -storepass changeit "$@"; }
	fetch() { inside "cat /usr/lib/jvm/$1/lib/security/cacerts" >now; }
	for format in JKS PKCS12; do
		mkdir -p "jvm/$format/lib/security"
		keys -importcert -alias site -file "$NET/site.pem" -storetype "$format" -keystore "jvm/$format/lib/security/cacerts"
	done
	cp -R jvm/JKS jvm/changed
	cp -R jvm/JKS jvm/anybodys
	boot
	sbx-fs put -s "$id" jvm jvm
	inside 'mkdir -p /usr/lib && cp -R /workspace/jvm /usr/lib && chmod -R u=rwX,go=rX /usr/lib/jvm && chmod 777 /usr/lib/jvm/anybodys' -u root
	sbx-egress on -s "$id" "${SECRET[@]}"
	for name in JKS PKCS12 changed; do
		fetch "$name"
		run -0 keys -list -v -keystore now
		[[ $output == *'contains 2 entries'* && $output == *"Owner: CN=Sandbox $id"* ]]
	done
	keys -importcert -alias added -file "$NET/site.pem" -keystore now
	sbx-exec -s "$id" -u root -c 'cat >/usr/lib/jvm/changed/lib/security/cacerts' <now
	fetch anybodys
	cmp now jvm/JKS/lib/security/cacerts

	sbx-egress off -s "$id"
	for format in JKS PKCS12; do
		fetch "$format"
		cmp now "jvm/$format/lib/security/cacerts"
	done
	[ -z "$(inside 'find /usr/lib/jvm -name "cacerts?*"')" ]
	fetch changed
	[ "$(keys -list -keystore now | grep trustedCertEntry | cut -d , -f 1 | sort | xargs)" = 'added site' ]
}

@test "Chromium" {
	need /usr/lib/chromium/chromium
	boot -i host "${SECRET[@]}" --header 'pkg.test Authorization: Bearer ${FLOWER}'
	sbx-browser goto -s "$id" https://pkg.test/
	arrived pkg.test "Bearer $VALUE"
}

@test "images with the paths of Fedora and Alpine, or with roots of their own, get the CA and get their files back" {
	own_home
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own -keyout own.key -out own.pem 2>/dev/null
	cat own.key >>own.pem
	files=('f own.pem mode=600 copy=own.pem' "f site.pem copy=$NET/site.pem")
	real=etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
	shell_layer fedora.tar "f $real mode=444 copy=$NET/site.pem" "l etc/pki/tls/certs/ca-bundle.crt to=/$real" "${files[@]}"
	shell_layer alpine.tar "f etc/ssl/cert.pem copy=$NET/site.pem" "${files[@]}"
	for each in fedora:/etc/pki/tls/certs/ca-bundle.crt alpine:/etc/ssl/cert.pem; do
		images oci "${each%:*}" "${each%:*}.tar" 'config={"Env":["SSL_CERT_FILE=/own.pem"]}'
		sbx-image import "${each%:*}" "${each%:*}"
		cold_boot -i "${each%:*}" "${SECRET[@]}"
		ca=$(inside 'sed -n 3p $NODE_EXTRA_CA_CERTS')
		run -0 inside 'cat $SSL_CERT_FILE'
		[[ $output == *"$ca"* && $output == *"$(sed -n 3p own.pem)"* && $output == *"$(sed -n 3p "$NET/site.pem")"* ]]
		[[ $output != *PRIVATE* && $(inside "cat ${each#*:}") == "$(cat "$NET/site.pem")"*"$ca"* ]]
		inside "chmod u+w ${each#*:}; cat /own.pem >${each#*:}"
		inside "grep -F $ca ${each#*:} && cat /site.pem >${each#*:}"
		inside "grep -F $ca ${each#*:}"
		sbx-ctl pause "$id"
		sbx-image commit -s "$id" "kept-${each%:*}"
		sbx-run -i "kept-${each%:*}" -c "test ! -e /etc/.sbx-trust && cat ${each#*:}" </dev/null | cmp - "$NET/site.pem"
	done
}

@test "the settings for wget repeat the image's only if anybody may read those" {
	boot "${SECRET[@]}"
	inside 'echo "tries = 4711" >/etc/mine && ln -sf mine /etc/wgetrc' -u root
	inside 'grep 4711 "$SYSTEM_WGETRC"'
	for change in 'chmod 600 /etc/mine' 'ln -sf /proc/self/maps /etc/wgetrc'; do
		inside "$change" -u root
		[ "$(inside 'cut -d " " -f 1 "$SYSTEM_WGETRC"')" = ca_certificate ]
	done
}
