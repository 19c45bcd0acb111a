#!/bin/bash
# git, whose hashes cover every byte and mode.
set -euo pipefail
export GIT_{AUTHOR,COMMITTER}_{NAME=sbx,EMAIL=sbx@localhost,DATE='1000000000 +0000'} GIT_CONFIG_NOSYSTEM=1

git init -q -b main repo
cd repo
seq 100 >numbers
install -m 755 numbers script
ln -s numbers link
git add .
git commit -qm first
git checkout -qb side
sed -i s/^7$/seven/ numbers
git commit -qam side
git checkout -q main
git mv numbers renamed
printf '#!/bin/sh\necho the hook ran\n' >.git/hooks/post-commit
chmod +x .git/hooks/post-commit
git commit -qm rename
git merge -q --no-edit side
git gc -q
git fsck
git worktree add -q ../linked side
git clone -q . ../local
git clone -q "file://$PWD" ../packed
for tree in . ../linked ../local ../packed; do
	git -C "$tree" status --porcelain
	git -C "$tree" rev-parse HEAD
done
git config core.filemode
