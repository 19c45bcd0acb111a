# Builds Debian images with mmdebstrap and imports them: make -C examples/images base
#
#   debian   the least that has apt
#   base     bash, Python, git, curl and sudo, an account "user" that needs no password for it, and /workspace
#   browser  Chromium and fonts for sbx-browser, and a screen and a terminal for sbx-desktop
#
# It takes root or subordinate ids, and a Debian mirror. PACKAGES adds to any image.

SUITE = bookworm
MIRROR =
PACKAGES =

SHELL = bash
.SHELLFLAGS = -o pipefail -c
.PHONY: all debian base browser
all: debian base browser

# mmdebstrap copies these two files from the host.
OPTIONS = --variant=apt $(PACKAGES:%=--include=%) \
	--customize-hook='rm -f "$$1/etc/resolv.conf" "$$1/etc/hostname"'

# A sandbox has no name server, so sudo must not look up the host's name.
base: OPTIONS += --include=ca-certificates,curl,git,procps,python3,python3-venv,python-is-python3,sudo \
	--customize-hook='chroot "$$1" useradd --uid 1000 --create-home --shell /bin/bash user' \
	--customize-hook='chroot "$$1" install -d -o user -g user /workspace' \
	--customize-hook='printf "Defaults !fqdn\nuser ALL=(ALL:ALL) NOPASSWD: ALL\n" >"$$1/etc/sudoers.d/user"' \
	--customize-hook='chmod 440 "$$1/etc/sudoers.d/user"'

browser: OPTIONS += --include=chromium,ca-certificates,fonts-liberation,fonts-dejavu-core,fonts-noto-color-emoji \
	--include=fonts-wqy-zenhei,tigervnc-standalone-server,openbox,xdotool,scrot,xterm

debian base browser:
	mmdebstrap $(OPTIONS) $(SUITE) - $(MIRROR) | sbx-image import $@ -
