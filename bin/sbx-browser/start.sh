# shellcheck shell=sh
# Runs in the sandbox and becomes Chromium. The arguments are its directory, its port and that of sbx-egress.
dir=$1 port=$2 proxy=$3
chromium=${SBX_CHROMIUM-}
# The program comes before Debian's wrapper, which adds flags of its own.
for name in /usr/lib/chromium/chromium chromium chromium-browser google-chrome; do
	[ -n "$chromium" ] || ! command -v "$name" >/dev/null || chromium=$name
done
[ -n "$chromium" ] || exit 69

# shellcheck disable=SC2174 # only that one must be private
mkdir -p -m 700 "$dir" "$dir/Default" || exit
# Whoever holds the lock is starting or ending, and the caller will look again.
exec 9>"$dir/lock"
flock -n 9 || {
	[ $? = 1 ] && sleep 0.2 && exit 75
	exit 1
}

if [ -e "$dir/Default/Preferences" ]; then
	# In a copy of a sandbox, these name another host.
	rm -f "$dir"/Singleton*
else
	here=${PWD%/}
	case $here in *[\"\\]*) here=$(printf %s "$here" | sed 's/["\\]/\\&/g') ;; esac
	# The last setting lets a site without TLS give downloads, which would wait for a person to confirm them.
	printf '{"download":{"default_directory":"%s/downloads","prompt_for_download":false},%s,%s,%s}' "$here" \
		'"plugins":{"always_open_pdf_externally":true},"translate":{"enabled":false},"signin":{"allowed":false}' \
		'"credentials_enable_service":false,"autofill":{"profile_enabled":false,"credit_card_enabled":false}' \
		'"profile":{"default_content_setting_values":{"automatic_downloads":1},
		"content_settings":{"exceptions":{"mixed_script":{"http://*,*":{"setting":1}}}}}' >"$dir/Default/Preferences"
fi

# sbx-desktop holds this lock while its screen is up.
if [ -e /tmp/.sbx-desktop.lock ] && ! flock -n /tmp/.sbx-desktop.lock true; then
	export DISPLAY=:1
	set -- --start-maximized
else
	set -- --headless --kiosk '--screen-info={1280x720}' --hide-scrollbars
fi

# Its own sandbox needs namespaces, which most providers withhold. Without that, a process for each site would
# keep nothing apart, and with one for each tab a session reaches all frames.
set -- "$@" --no-sandbox --test-type --disable-site-isolation-trials
# Nothing but pages is to use the network.
set -- "$@" --proxy-server="127.0.0.1:$proxy" --disable-background-networking --disable-component-update \
	--disable-sync --disable-pings --disable-domain-reliability --disable-client-side-phishing-detection --disable-quic \
	--component-updater=url-source=http://127.0.0.1:9/
features=AutofillServerCommunication,HttpsUpgrades,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,Translate
# A tab is to behave the same whether or not it is in front, and a page whether or not it was left before.
set -- "$@" --disable-background-timer-throttling --disable-backgrounding-occluded-windows \
	--disable-renderer-backgrounding --disable-smooth-scrolling --disable-hang-monitor --disable-prompt-on-repost
features=$features,BackForwardCache,PaintHolding
# What would only slow the start.
set -- "$@" --no-first-run --no-default-browser-check --hide-crash-restore-bubble --password-store=basic \
	--disable-gpu --disable-default-apps --disable-component-extensions-with-background-pages --mute-audio
features=$features,WebUIOmniboxPopup,WebUIOmniboxAimPopup

set -f
# shellcheck disable=SC2086 # the flags are meant to be split
exec "$chromium" --user-data-dir="$dir" --remote-debugging-port="$port" --disable-features="$features" "$@" \
	${SBX_CHROMIUM_FLAGS-} about:blank
