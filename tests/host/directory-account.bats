#!/usr/bin/env bats
# An account that only a directory service knows, which static programs cannot look up.
# shellcheck disable=SC2016 # code for the other account's shell
load ../support/common

# The host's programs find it through the records that libnss-systemd reads, and sbx does not.
as_directory_account() {
	unshare --mount --propagation private sh -ec '
		mount -t tmpfs none /run
		mkdir -m 755 /run/userdb /run/sbx
		echo "{\"userName\":\"far\",\"uid\":61235,\"gid\":61235}" >/run/userdb/far.user
		ln -s far.user /run/userdb/61235.user
		echo "passwd: files systemd" >/run/nsswitch.conf
		echo far:1800100000:65536 | tee /run/subuid >/run/subgid
		chmod 644 /run/userdb/far.user /run/nsswitch.conf /run/sub?id
		for file in nsswitch.conf subuid subgid; do mount --bind /run/$file /etc/$file; done
		cp -R "$1" /run/bin
		chmod -R a+rX /run/bin
		chown 61235 /run/sbx
		shift
		cd /
		exec setpriv --reuid 61235 --regid 61235 --clear-groups \
			env -i PATH=/run/bin:/usr/bin:/bin SBX_HOME=/run/sbx SBX_PROVIDER=ns "$@"' - "$BUILD/bin" "$@"
}

@test "stop removes the files of an account that is known by USER or by LOGNAME alone" {
	need_root 'another account'
	command -v newuidmap >/dev/null || skip 'newuidmap is not installed'
	as_directory_account getent passwd 61235 || skip 'libnss-systemd is not installed'
	for variable in USER LOGNAME; do
		run -0 as_directory_account "$variable=far" sh -ec '
			sbx-boot --ttl 1m | sbx-exec -c "mkdir -m 700 own && touch own/file" | sbx-ctl stop
			[ -z "$(ls -A "$SBX_HOME/sandboxes")" ]'
		is '.accounts == "separate" and .exit_code == 0 and .state == "stopped" and .error == null'
	done
}
