# A Slurm cluster for one suite: the hosts head, n1 and n2, each with namespaces of its own and no route out.
# All see $CLUSTER. What a host has at /run/local is $CLUSTER/HOST, and the others do not see it there.
# shellcheck disable=SC2016 # scripts for other shells

export SLURM_CONF=/run/slurm/slurm.conf SBX_TEST_UID=${SBX_TEST_UID:-61234}
# Seconds after which the cluster ends, should nobody stop it.
LIFETIME=1800

as_admin() { nsenter --target "$(<"$CLUSTER/holder.pid")" --mount --net --wd="$PWD" "$@"; }

# power_on HOST SCRIPT runs that as the host's first process.
power_on() {
	local enter=(nsenter --target "$(<"$CLUSTER/holder.pid")" --mount --net)
	[ "$1" = head ] || enter+=(nsenter --net="/run/netns/$1")
	"${enter[@]}" unshare --uts --pid --mount-proc --kill-child \
		sh -ec 'hostname "$1"; mount --bind "$2" /run/local; eval "$3"; sleep "$4"' sh \
		"$1" "$CLUSTER/$1" "$2" $LIFETIME >>"$CLUSTER/$1.log" 2>&1 3>&- &
	echo $! >"$CLUSTER/$1.pid"
	disown
}

# power_off HOST ends all its processes at one stroke.
power_off() {
	local pid first
	[ -e "$CLUSTER/$1.pid" ] || return 0
	pid=$(<"$CLUSTER/$1.pid")
	first=$(pgrep -P "$pid") || first=$pid
	kill -s KILL "$pid"
	rm "$CLUSTER/$1.pid"
	eventually not alive "$first"
}

start_node() { power_on "$1" 'slurmd -D &'; }

all_idle() { [ "$(as_admin sinfo --noheader --format='%T %D' 2>/dev/null)" = 'idle 2' ]; }

start_cluster() {
	local here=${BASH_SOURCE[0]%/*} tree
	tree=$("$here/packages.sh")
	CLUSTER=$(mktemp -d)
	export CLUSTER
	mkdir -p "$CLUSTER"/{head,n1,n2}/slurm
	chmod -R 755 "$CLUSTER"

	# The process that holds the head's namespaces, in which the ordinary user exists.
	unshare --net "$ROOT/tests/support/as-user.sh" separate sleep $LIFETIME >"$CLUSTER/holder.log" 2>&1 3>&- &
	echo $! >"$CLUSTER/holder.pid"
	disown
	eventually grep -qx sleep "/proc/$(<"$CLUSTER/holder.pid")/comm"
	as_admin sh -es "$tree" "$here" "$CLUSTER" <<'END'
		mount -t overlay -o "lowerdir=$1/usr:/usr" slurm /usr
		mount -t tmpfs -o mode=755 run /run
		mkdir -m 755 /run/local /run/munge /run/slurm
		mount --bind "$3/head" /run/local
		install -m 644 "$2/slurm.conf" /run/slurm
		# The plugin for v2 would ask the host's systemd for a scope.
		echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf
		mungekey --keyfile /run/munge/key
		ip link set lo up
		for n in 1 2; do
			ip netns add n$n
			ip link add n$n up type veth peer name eth0 netns n$n
			ip address add 10.79.0.100 peer 10.79.0.$n dev n$n
			ip -n n$n address add 10.79.0.$n peer 10.79.0.100 dev eth0
			ip -n n$n link set eth0 up
			ip -n n$n link set lo up
		done
END
	power_on head 'cd /run/munge; munged --key-file key --pid-file pid --log-file log --seed-file seed; slurmctld -D &'
	eventually as_admin scontrol ping >/dev/null
	start_node n1
	start_node n2
	eventually all_idle
}

stop_cluster() {
	local host
	[ -n "${CLUSTER-}" ] || return 0
	for host in n1 n2 head holder; do power_off $host; done
	rm -rf "$CLUSTER"
}
