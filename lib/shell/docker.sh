# shellcheck shell=sh
# Options of "docker run". Each changes nothing here, stands for one of ours, or gets a message that names sbx's way.

docker_flag() {
	case $1 in
	--rm | --init | --interactive) ;;
	-i)
		# What follows in its word is an image, unless it reads as more options.
		set -- "${2-}"
		case ${1#t} in [cdelmopuvw] | w/* | e*=*) ;; *) return 1 ;; esac
		;;
	-d | -di | -dt | -dit | -dti | -itd | -tid | --detach)
		usage "for $1, start a sandbox with sbx-boot, and the command with 'sbx-exec --detach'"
		;;
	-P | --publish-all) usage "for $1, start a sandbox with sbx-boot, and reach its ports with sbx-port" ;;
	--privileged) usage "there is no $1: '-u root' has all privileges in a virtual machine, as with '-p qemu'" ;;
	*) return 1 ;;
	esac
}

# Returns 1 unless the option is done with.
docker_option() {
	case $1=$2 in
	--network=none | --net=none) ;;
	--network=* | --net=*) usage "there is no $1: --allow HOST lets the sandbox reach a host, and --allow '*' any public one" ;;
	-v=* | --volume=* | --mount=*) usage "there is no $1: --put SRC:DEST copies files in, and --get SRC:DEST out" ;;
	-p=*:* | -p=[0-9][0-9]* | --publish=*) usage "for $1 $2, start a sandbox with sbx-boot, and reach its ports with sbx-port" ;;
	--entrypoint=*) usage "$1 takes no value: a command after -- replaces the ENTRYPOINT, unless $1 is given" ;;
	-i=-t | -i=--tty) flag -t ;;
	-i=-*) usage '-i takes an image, and stdin is passed without it: -it gives a terminal' ;;
	-m=*) take --memory "$2" ;;
	-l=*) take --label "$2" ;;
	--pids-limit=*) take --pids "$2" ;;
	*) return 1 ;;
	esac
}

# hint_image WORD, for a command that was not found and may have been meant as the image.
hint_image() {
	case $1 in .* | /*) return ;; esac
	if ! command -v -- "$1" >/dev/null || "$SBX_BIN/sbx-image" list -- "$1" >/dev/null 2>&1; then
		printf '%s: an image is named by an option: %s -i %s -- COMMAND\n' "$SBX_SELF" "$SBX_SELF" "$1" >&2
	fi
}
