#!/bin/sh
# In the guest, whose emulated processor gives it a working KVM: firecracker.sh COMMAND...
set -eu
mount -t cgroup2 -o nsdelegate cgroup /sys/fs/cgroup
chmod 666 /dev/kvm
export SBX_PROVIDER=firecracker SBX_FIRECRACKER=/sbx/firecracker SBX_TEST_KERNELS=/sbx/home/kernels
export SBX_TEST_BUILD=/sbx/build SBX_TEST_SDK=/sbx/sdk SBX_TEST_SDKS=sync
export SBX_TEST_PATIENCE=180 SBX_TEST_SLOWNESS=5 BATS_TEST_TIMEOUT=900
exec /sbx/tests/support/network.sh "$@"
