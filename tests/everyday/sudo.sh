#!/bin/bash
# sudo, for an account that the image lets in without a password.
set -euo pipefail

sudo -n id -un
sudo -n -u nobody id -un
sudo -n install -m 600 /dev/null private
stat -c %U private
cat private 2>/dev/null || echo 'only root can read it'
echo piped | sudo -n tee private
