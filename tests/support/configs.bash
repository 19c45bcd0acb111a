# What images ask for, and what Docker makes of it. tests/docker/images.bats holds these tables against an engine.
# shellcheck disable=SC2016,SC2034 # quoted code is for the shell inside, and the suites use the variables

# Prints a command's uid, gid, HOME and supplementary groups.
WHO='echo $(id -u) $(id -g) $HOME $(sed -n "s/^Groups://p" /proc/self/status | xargs -n 1 | sort -nu)'

# A USER, a bar, and what WHO prints.
USER_FORMS=(
	'|0 0 /root 0 10'
	'root|0 0 /root 0 10'
	'app|1234 1235 /home/app 10 50 1235'
	'1234|1234 1235 /home/app 10 50 1235'
	'app:|1234 1235 /home/app 10 50 1235'
	'app:staff|1234 50 /home/app 50'
	'app:77|1234 77 /home/app 77'
	'1234:staff|1234 50 /home/app 50'
	'1234:0|1234 0 /home/app 0'
	'1001|1001 0 / 0'
	'1001:1001|1001 1001 / 1001'
	'1001:staff|1001 50 / 50'
	':staff|0 50 /root 50'
)

# The image's configuration, the words to give its ENTRYPOINT, and what then runs prints.
COMMAND_FORMS=(
	'"Cmd":["/show","a b","","$HOME"]||/ [a b][][$HOME]'
	'"Entrypoint":["/show","first"]||/ [first]'
	'"Entrypoint":["./show","first"],"Cmd":["usual"]||/ [first][usual]'
	'"Entrypoint":["./show","first"],"Cmd":["usual"]|other words|/ [first][other][words]'
	'"Entrypoint":["/bin/sh","-c","/show $0"],"Cmd":["usual"],"WorkingDir":"/home"||/home [usual]'
	'"Entrypoint":[""],"Cmd":["show","reset"],"Env":["PATH=/"]||/ [reset]'
)

# configured FORM DIR MEMBERS makes an image in that form, with these members in its configuration.
configured() {
	[ -e configured.tar ] || shell_layer configured.tar 'd home/app owner=1234:1235' 'd root mode=700' \
		'f etc/passwd "text=root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/home/app:/bin/sh\n"' \
		'f etc/group "text=root:x:0:\nwheel:x:10:root,app\nstaff:x:50:app,1001\napp:x:1235:\n"' \
		'f show mode=755 "text=#!/bin/sh\nprintf \"%s \" $PWD; printf [%s] \"$@\"\n"'
	rm -rf "$2"
	images "$1" "$2" configured.tar "config={$3}"
}

# import_configured MEMBERS imports such an image as "app".
import_configured() {
	configured oci layout "$1"
	sbx-image import app layout >/dev/null
}

same() {
	[ "$1" = "$2" ] || {
		echo "expected '$2', but got '$1'" >&2
		return 1
	}
}
