#!/bin/sh
# Runs a command beside a one-node Slurm on loopback, which is gone afterwards.
# Needs Debian's slurm-wlm and munge. It uses a folder, a key and ports of its own.
set -eu
PATH="$PATH:/usr/sbin"

for program in munged slurmctld slurmd sbatch; do
  command -v "$program" >/dev/null || { echo "$program is missing: apt-get install slurm-wlm munge" >&2; exit 3; }
done

home=$(mktemp -d /tmp/torch-ab-slurm.XXXXXX)
daemons=
stop() {
  scancel --quiet --user "$(id -un)" 2>/dev/null || true
  # shellcheck disable=SC2086
  kill $daemons 2>/dev/null || true
  wait
  rm -rf "$home"
}
export SLURM_CONF="$home/slurm.conf"
trap stop EXIT
trap 'exit 130' INT TERM

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }

chmod 755 "$home"
mkdir "$home/state" "$home/spool"
(umask 077; head -c 128 /dev/urandom >"$home/munge.key")
cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
KillWait=5
NodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=$(nproc) RealMemory=65536
PartitionName=main Nodes=node Default=YES
CONF

munged --foreground --force --key-file "$home/munge.key" --socket "$home/munge.socket" \
  --pid-file "$home/munge.pid" --seed-file "$home/munge.seed" >"$home/munged.log" 2>&1 &
daemons="$!"
for _ in $(seq 50); do [ -S "$home/munge.socket" ] && break; sleep 0.1; done
slurmctld -D >"$home/slurmctld.log" 2>&1 &
daemons="$! $daemons"
slurmd -D -N node >"$home/slurmd.log" 2>&1 &
daemons="$! $daemons"

tries=0
until [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; do
  tries=$((tries + 1))
  [ "$tries" -lt 60 ] || { echo "Slurm did not start:" >&2; tail -n 5 "$home"/*.log >&2; exit 3; }
  sleep 0.5
done
"$@"
