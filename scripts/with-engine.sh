#!/bin/sh
# Runs a command beside a Docker engine of its own, which is gone afterwards with all its images. Needs dockerd and ip.
# It takes the kernel's overlay file system where it can. On fuse-overlayfs, the tests' builds and imports take far longer.
set -eu
PATH="$PATH:/usr/sbin"

for program in dockerd docker ip; do
  command -v "$program" >/dev/null || { echo "$program is missing: apt-get install docker.io iproute2" >&2; exit 3; }
done
[ "$(id -u)" = 0 ] && as_root= || as_root=sudo

home=$(mktemp -d /var/tmp/torch-ab-engine.XXXXXX)
bridge="torch-ab$$"
stop() {
  [ ! -f "$home/pid" ] || $as_root kill "$(cat "$home/pid")" || true
  wait
  $as_root ip link delete "$bridge" || true
  $as_root umount "$home/state/netns/default" 2>/dev/null || true  # left by a container on the host's network
  $as_root rm -rf --one-file-system "$home"
}
trap stop EXIT
trap 'exit 130' INT TERM

# The machine's own engine keeps its bridge and its firewall rules. So only the host's network leads outside from here.
$as_root ip link add "$bridge" type bridge
$as_root ip address add "${ENGINE_SUBNET:-172.31.254.1/24}" dev "$bridge"
export DOCKER_HOST="unix://$home/socket"
unset DOCKER_CONTEXT
echo '{}' >"$home/settings.json"
$as_root dockerd --config-file "$home/settings.json" --host "$DOCKER_HOST" --group "$(id -g)" --pidfile "$home/pid" \
  --data-root "$home/data" --exec-root "$home/state" --containerd-namespace "$bridge" \
  --bridge "$bridge" --iptables=false --ip-forward=false >"$home/log" 2>&1 &

tries=0
until docker info >/dev/null 2>&1; do
  tries=$((tries + 1))
  [ "$tries" -lt 120 ] || { echo "The engine did not start:" >&2; tail -n 5 "$home/log" >&2; exit 3; }
  sleep 0.5
done
"$@"
