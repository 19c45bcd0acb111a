#!/bin/bash
# GNU coreutils, findutils and the shell itself.
set -euo pipefail

mkdir -p tree/deep/er
printf 'pear\napple\nfig\napple\n' >tree/fruit
ln tree/fruit tree/same
ln -s ../fruit tree/deep/link
truncate -s 3M tree/holes
install -m 751 /bin/true tree/program
touch -h -d @1000000000 tree/* tree/deep/*
cp -a tree copy
mv copy moved
mkfifo moved/pipe

ls -AF moved
stat -c '%n %F %a %h %Y' moved/{fruit,holes,program,deep/link}
stat -c %F moved/pipe / /etc /dev/null
ls -l /etc /usr/bin /dev /proc/self/ >/dev/null
find moved -type f -links 2 -print0 | sort -z | xargs -0 sha256sum
realpath --relative-to=. moved/deep/link
du --apparent-size -k moved/holes
df --output=target . >/dev/null

sort moved/fruit | uniq -c
seq 200000 | sort -S 1M -r | split -l 50000 - part.
wc -l part.*
dd if=/dev/zero bs=4k count=8 status=none | cksum
head -c 64 /dev/urandom | wc -c
diff <(echo same) /dev/stdin <<<same
{ echo named >/dev/stdout; } | cat
echo through >moved/pipe &
cat moved/pipe
wait
flock moved/fruit flock -n moved/fruit true || echo 'the lock holds'
timeout 0.1 sleep 60 || echo "timeout: $?"
yes | head -n 1 || echo "broken pipe: $?"
printf 'grüße\n' | wc -m
date -u -d @1000000000 +%FT%T
rm "$(mktemp)"
id -un >/dev/null
umask
rm -r tree moved part.*
ls -A
