#!/bin/bash
# lab.sh - a real multi-node kubeadm cluster (stacked etcd) on one Linux machine,
# with no Docker, no systemd, no image registry and no network access.
#
#   lab.sh install ETCD ETCDCTL
#                             fetch programs into the work dir, and build the images,
#                             etcd's from the given binary
#   lab.sh up N               N control-plane nodes n1..nN (kubeadm init, then join)
#   lab.sh exec NODE CMD...   run CMD in a node; kubectl, kubeadm, etcdctl, ctr are set up.
#                             NODE "hub" is the network of the bridge and load balancer.
#   lab.sh kill NODE          power a node off (SIGKILL); its disk stays
#   lab.sh down               remove all nodes; installed programs stay
# and, for tests:
#   lab.sh boot NODE          power a node on (blank, or with the disk it had)
#   lab.sh init               kubeadm init on n1, which is blank or has been reset
#   lab.sh join NODE [FROM [FLAG...]]
#                             kubeadm join --control-plane, with secrets from FROM (n1)
#   lab.sh wipe NODE          kill a node and delete its disk
#   lab.sh image NAME:TAG PROGRAM...
#                             build localhost/lab/NAME:TAG from programs (they land in
#                             /usr/local/bin) and load it into running and future nodes
#   lab.sh load ARCHIVE       load an image archive into running and future nodes
#
# Environment:
#   LAB_DIR      work dir, on ext4 or xfs                 (default /tmp/quorate-lab)
#   LAB_K8S      Kubernetes version on conda-forge        (default 1.34.3)
#   LAB_TOPOLOGY the same for every command of a lab      (default plain)
#     ipv6            no IPv4 but on loopback; node nK is fd77::1K
#     second-network  the Nodes' InternalIPs are 10.78.0.(10+K), away from etcd and the API servers
#     kubespray       kubespray's stacked layout, and kubelets that verify pull credentials
#
# LAB_DIR/cluster.yaml, if it exists, takes the place of the ClusterConfiguration's `etcd`.
# A node's /opt/node/bin comes first in its PATH, for programs of another version.
#
# Needs root, Debian 12 on amd64, cgroup v1 (hybrid), overlayfs, micromamba, iproute2.
#
# A node is a process tree in its own mount, PID, network, UTS, IPC and cgroup
# namespaces, pivoted into LAB_DIR/nodes/NODE/root. Node nK is 10.77.0.(10+K). The
# bridge and haproxy (10.77.0.1:6443) live in one more namespace, which has no uplink.
# /mnt/shared is one directory for all nodes, as a network file system would be.
# Outside LAB_DIR there are only cgroups, which "down" removes, and what micromamba caches.
set -euo pipefail

SELF=$(readlink -f "$0")
LAB_DIR=$(readlink -m "${LAB_DIR:-/tmp/quorate-lab}"); export LAB_DIR
export LAB_K8S=${LAB_K8S:-1.34.3}
OPT=$LAB_DIR/opt   # programs and images; /opt/lab inside a node
REPO=localhost/lab # image name prefix; nothing is ever pulled
MAX_NODES=9
NODE_ENV=(PATH=/opt/node/bin:/opt/lab/bin:/usr/sbin:/usr/bin HOME=/root)

log() { printf '[%4ds] %s\n' "$SECONDS" "$*" >&2; }
die() { echo "lab.sh: $*" >&2; exit 1; }
check_node() { [[ ${1:-} =~ ^n[1-$MAX_NODES]$ ]] || die "a node is named n1..n$MAX_NODES"; }

# retry SECONDS CMD... - run CMD until it succeeds or time is up.
retry() {
  local end=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || die "timed out waiting for: $*"
    sleep 0.2
  done
}

# shellcheck source-path=SCRIPTDIR
source "${SELF%/*}/topology.sh"
source "${SELF%/*}/install.sh"
source "${SELF%/*}/nodes.sh"
source "${SELF%/*}/kubeadm.sh"

((EUID == 0)) || die "must run as root"
case ${1:-} in
  install | up | exec | down | boot | init | join | image | load) "cmd_$1" "${@:2}" ;;
  kill | wipe) check_node "${2:-}"; "cmd_$1" "$2" ;;
  _hub_init | _node_init) (($$ == 1)) || die "internal command"; "${1#_}" "${@:2}" ;;
  *) sed -n '2,/^set /s/^# \?//p' "$SELF"; exit 2 ;;
esac
