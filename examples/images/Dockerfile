# Debian images, each a stage: sbx-build base --target base --allow deb.debian.org examples/images
# sbx-templates builds the last three stages, which the SDKs of E2B ask for.
# apt changes the owners of files, so the build takes root or subordinate ids.
ARG SUITE=bookworm
ARG DEBIAN=debian:$SUITE-slim

# The least that has apt, with an account "user" and its /workspace. PACKAGES adds to any of the images.
FROM $DEBIAN AS common
ARG SUITE MIRROR PACKAGES DEBIAN_FRONTEND=noninteractive
COPY --chmod=755 <<'END' /usr/local/sbin/install-packages
#!/bin/sh -e
apt-get update --error-on=any
apt-get install -y --no-install-recommends "$@"
rm -rf /var/lib/apt/lists/*
END
RUN <<END
set -e
if [ -n "$MIRROR" ]; then
	rm -f /etc/apt/sources.list.d/*
	echo "deb $MIRROR $SUITE main" >/etc/apt/sources.list
fi
[ -z "$PACKAGES" ] || install-packages $PACKAGES
useradd --uid 1000 --create-home --shell /bin/bash user
install -d -o user -g user /workspace
END
WORKDIR /workspace

FROM common AS debian
USER user

# Chromium and fonts for sbx-browser, and a screen and a terminal for sbx-desktop.
FROM common AS browser
RUN install-packages chromium ca-certificates fonts-liberation fonts-dejavu-core fonts-noto-color-emoji \
	fonts-wqy-zenhei tigervnc-standalone-server openbox xdotool scrot xterm
USER user

# Docker, for examples/docker-in-vm.sh.
FROM common AS docker
RUN install-packages docker.io iptables ca-certificates && usermod -aG docker user
USER user

# Python, Node, C, git, and sudo without a password. E2B's ready commands call ss, curl and pgrep.
FROM common AS base
RUN install-packages ca-certificates curl wget git procps iproute2 unzip xz-utils gcc g++ make libc6-dev \
	python3 python3-dev python3-pip python3-venv python-is-python3 nodejs npm sudo
# A sandbox has no name server, so sudo must not look up the host's name.
COPY <<END /etc/sudoers.d/user
Defaults !fqdn
user ALL=(ALL:ALL) NOPASSWD: ALL
END
# As on E2B, "pip install" and "npm install -g" need neither sudo nor a virtual environment.
COPY <<END /etc/pip.conf
[global]
break-system-packages = true
root-user-action = ignore
END
RUN chmod 440 /etc/sudoers.d/user && find /usr/local -type d -exec chown user:user {} +
USER user

# What sbx-templates calls base. On E2B, commands start in the account's home.
FROM base AS base-template
WORKDIR /home/user

# What e2b-desktop starts and calls, and some applications.
FROM base AS desktop
USER root
RUN install-packages xvfb x11-utils x11-xserver-utils xauth x11vnc novnc net-tools xdotool scrot xdg-utils \
	xfce4-session xfwm4 xfdesktop4 xfce4-panel xfce4-settings xfce4-terminal xfce4-appfinder thunar mousepad \
	dbus-x11 libgtk-3-bin librsvg2-common fonts-dejavu-core fonts-liberation firefox-esr chromium
# The names by which programs for E2B launch the browsers. Chromium cannot make its own sandbox inside this one.
COPY <<'END' /etc/chromium.d/sandbox
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox --test-type --no-first-run --password-store=basic"
END
RUN <<END
set -e
ln -s /usr/share/novnc /opt/noVNC
ln -s chromium /usr/bin/google-chrome
ln -s chromium.desktop /usr/share/applications/google-chrome.desktop
ln -s firefox-esr.desktop /usr/share/applications/firefox.desktop
END
USER user
WORKDIR /home/user

# Jupyter's kernels, the usual libraries for data, and the server that e2b-code-interpreter talks to.
FROM base AS code-interpreter-v1
COPY interpreter/requirements.txt /opt/interpreter/
RUN pip install --no-cache-dir -r /opt/interpreter/requirements.txt
COPY interpreter /opt/interpreter
WORKDIR /home/user
LABEL sbx.start=/opt/interpreter/start.sh sbx.ready="curl -fsS --noproxy '*' http://127.0.0.1:49999/health"
