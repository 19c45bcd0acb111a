# shellcheck shell=sh
# Runs in the sandbox: starts the screen, of size $1, unless it is up, and returns once it is.
export DISPLAY=:1
for program in Xtigervnc:tigervnc-standalone-server openbox:openbox xdotool:xdotool flock:util-linux; do
	command -v "${program%:*}" >/dev/null || missing="${missing-} ${program#*:}"
done
if [ -n "${missing-}" ]; then
	echo "sbx-desktop: the sandbox lacks the Debian packages$missing: boot the image \"browser\" of examples/images" >&2
	exit 69
fi

# One caller starts it while the others wait. The X server holds the second lock, for sbx-browser to see.
exec 8>/tmp/.sbx-desktop.turn 9>/tmp/.sbx-desktop.lock
flock 8
flock -n 9 || exit 0
rm -f /tmp/.X1-lock /tmp/.X11-unix/X1 /tmp/.sbx-desktop.ready
mkfifo /tmp/.sbx-desktop.ready
log=/tmp/.sbx-desktop.log

# The clipboard can hold what the screen does not show, so it is not sent to viewers.
setsid Xtigervnc :1 -displayfd 7 -geometry "$1" -depth 24 -desktop sbx -nolisten tcp -localhost -rfbport 6665 \
	-SecurityTypes None -AlwaysShared -UseBlacklist=0 -SendCutText=0 -SendPrimary=0 -AcceptSetDesktopSize=0 \
	7>/tmp/.sbx-desktop.ready 8>&- </dev/null >$log 2>&1 &
exec 9>&-
read -r _ </tmp/.sbx-desktop.ready || {
	echo "sbx-desktop: the X server did not start: $(tail -n 5 $log)" >&2
	exit 1
}
setsid openbox --sm-disable 8>&- </dev/null >>$log 2>&1 &
until xdotool get_num_desktops >/dev/null 2>&1; do sleep 0.05; done
