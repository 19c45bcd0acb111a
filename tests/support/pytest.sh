#!/bin/sh
# pytest.sh DIR/SUITE runs DIR/test_SUITE.py, and prints TAP.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
suite=${1##*/}

skip() {
	echo "ok - $suite # skip $1"
	exit
}

[ -n "${SBX_TEST_NETWORK-}" ] || skip 'only root can make the network namespace: run tests/suites.sh as root'
[ -d "${SBX_TEST_SDK-}/python" ] || skip 'the SDKs are not installed: run tests/support/clients.sh build/sdk'
export PATH="$SBX_TEST_BUILD/bin:$SBX_TEST_SDK/node/bin:$PATH" PYTHONPATH="$SBX_TEST_SDK/python:$SBX_TEST_SDK/agents:$here"
export SBX_PROVIDER="${SBX_PROVIDER:-ns}" DOCKER_HOST="${SBX_TEST_DOCKER_HOST:-unix:///nonexistent/docker.sock}"
unset DOCKER_CONTEXT SBX_TOKEN SBX_SEED SBX_SEED_FILE SBX_ENDPOINT E2B_DEBUG E2B_ACCESS_TOKEN
# The Python SDK does not start without certificates, and an emulated guest has none.
export SSL_CERT_FILE="$SBX_TEST_SDK/python/certifi/cacert.pem"
cd "${1%/*}"
exec /usr/bin/python3 -B -m pytest -p no:cacheprovider -p no:terminal -p harness --basetemp "$(mktemp -d)" \
	${SBX_TEST_FILTER:+-k "$SBX_TEST_FILTER"} "test_$suite.py"
