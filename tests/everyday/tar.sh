#!/bin/bash
# GNU tar and gzip.
set -euo pipefail

long=$(printf 'long%.0s' {1..40})
mkdir -p "tree/$long" out
echo text >"tree/$long/naïve name"
ln "tree/$long/naïve name" tree/hard
ln -s nowhere tree/dangling
truncate -s 8M tree/holes
echo end >>tree/holes
chmod 640 tree/holes
find tree -exec touch -h -d @1000000000 {} +

tar --sort=name --owner=0 --group=0 --numeric-owner -cf - tree | sha256sum
tar --sparse -czf tree.tgz tree
tar -C out -xpf tree.tgz
tar -C out --compare -f tree.tgz
find out/tree ! -type d -printf '%P %y %m %n %s %Ts\n' | sort
