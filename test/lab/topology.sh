# shellcheck shell=bash disable=SC2034
# Part of lab.sh: the addresses and layouts that LAB_TOPOLOGY chooses from.

TOPOLOGY=${LAB_TOPOLOGY:-plain}
[[ $TOPOLOGY =~ ^(plain|ipv6|second-network|kubespray)$ ]] || die "there is no LAB_TOPOLOGY $TOPOLOGY"

NET=10.77.0. ON_LINK=/24 ANYWHERE=0.0.0.0/0 FORWARDING=ipv4/ip_forward
PODS=10.244.0.0/16 NODE_PODS=10.244.K.0/24 SERVICES=10.96.0.0/12
if [[ $TOPOLOGY == ipv6 ]]; then
  NET=fd77:: ON_LINK="/64 nodad" ANYWHERE=::/0 FORWARDING=ipv6/conf/all/forwarding
  PODS=fd44::/56 NODE_PODS=fd44:0:0:K::/64 SERVICES=fd96::/112
fi
HUB=${NET}1

# ip_of NODE - the address of its etcd and its API server.
ip_of() { echo "$NET$((10 + ${1#n}))"; }
# node_ip_of NODE - the InternalIP of its Node.
node_ip_of() { if [[ $TOPOLOGY == second-network ]]; then echo "10.78.0.$((10 + ${1#n}))"; else ip_of "$1"; fi; }
pods_of() { echo "${NODE_PODS/K/${1#n}}"; }
api_at() { if [[ $1 == *:* ]]; then echo "[$1]:6443"; else echo "$1:6443"; fi; }

# plug_second_network NODE - a bridge of its own, on which the hub has no address.
plug_second_network() {
  net_of hub ip link show br1 &>/dev/null || net_of hub ip link add br1 up type bridge
  net_of hub ip link add "$1-2" type veth peer name eth1 address "02:00:00:78:00:0${1#n}" netns "$(pid_of "$1")"
  net_of hub ip link set "$1-2" master br1 up
  printf 'addr add %s/24 dev eth1\nlink set eth1 up\n' "$(node_ip_of "$1")" | net_of "$1" ip -batch -
}

# kubespray_disk ROOT - what kubespray's roles do to a node, with its users kube and etcd.
kubespray_disk() {
  install -d -o 990 -m 755 "$1"/etc/kubernetes{,/manifests,/ssl}
  ln -s /etc/kubernetes/ssl "$1/etc/kubernetes/pki"
  install -d -o 991 -g 991 -m 700 "$1/var/lib/etcd"
}

# cluster_settings - the ClusterConfiguration's `etcd`, and what goes with it.
cluster_settings() {
  if [[ -e $LAB_DIR/cluster.yaml ]]; then
    cat "$LAB_DIR/cluster.yaml"
  elif [[ $TOPOLOGY == kubespray ]]; then
    cat <<EOF
certificatesDir: /etc/kubernetes/ssl
etcd:
  local:
    imageTag: $(<"$OPT/etcd-tag")
    serverCertSANs: [etcd.kube-system.svc.cluster.local, etcd]
    peerCertSANs: [etcd.kube-system.svc.cluster.local, etcd]
    extraArgs:
    - {name: metrics, value: basic}
    - {name: election-timeout, value: "5000"}
    - {name: heartbeat-interval, value: "250"}
    - {name: auto-compaction-retention, value: "8"}
    - {name: snapshot-count, value: "100000"}
    - {name: quota-backend-bytes, value: "2147483648"}
    - {name: max-request-bytes, value: "1572864"}
    - {name: log-level, value: info}
EOF
  else
    echo "etcd: {local: {imageTag: $(<"$OPT/etcd-tag")}}"
  fi
}
