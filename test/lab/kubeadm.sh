# shellcheck shell=bash
# Part of lab.sh: kubeadm init and join.

# registration NODE - the part that InitConfiguration and JoinConfiguration share.
registration() {
  cat <<EOF
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  imagePullPolicy: Never
  kubeletExtraArgs: [{name: node-ip, value: "$(node_ip_of "$1")"}]
EOF
}

# run_kubeadm NODE VERB ARGS... - the configuration comes on stdin.
run_kubeadm() {
  local n=$1 out=$LAB_DIR/nodes/$1/kubeadm-$2.log; shift
  cat >"$LAB_DIR/nodes/$n/root/root/kubeadm.yaml"
  cmd_exec "$n" timeout 600 kubeadm "$@" --config /root/kubeadm.yaml -v=2 &>"$out" ||
    { tail -n 15 "$out" >&2; die "kubeadm $1 failed on $n; see $out"; }
  log "$n: kubeadm $1 done"
}

cmd_init() {
  run_kubeadm n1 init --skip-phases=addon/coredns <<EOF
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: "$(ip_of n1)"}
$(registration n1)
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$LAB_K8S
imageRepository: $REPO
controlPlaneEndpoint: "$(api_at "$HUB")"
networking: {podSubnet: "$PODS", serviceSubnet: "$SERVICES"}
dns: {disabled: true}
$(cluster_settings)
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs      # kubeadm's default is systemd
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true # fail rather than write a sysctl
oomScoreAdj: 0              # a negative score needs CAP_SYS_RESOURCE
makeIPTablesUtilChains: false
# The tests restart each API server more often than the usual back-off leaves time for.
featureGates: {KubeletCrashLoopBackOffMax: true$([[ $TOPOLOGY != kubespray ]] || echo ", KubeletEnsureSecretPulledImages: true")}
crashLoopBackOff: {maxContainerRestartPeriod: 2s}
# The disk is the host's, and a deleted image cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
oomScoreAdj: 0
conntrack: {maxPerCore: 0}  # the table size is host-wide; leave it alone
EOF
  cp "$LAB_DIR/nodes/n1/root/etc/kubernetes/admin.conf" "$LAB_DIR/nodes/admin.conf"
}

cmd_join() {
  check_node "${1:-}"
  local n=$1 from=${2:-n1} key words
  key=$(cmd_exec "$from" kubeadm init phase upload-certs --upload-certs --config /dev/stdin <<EOF | tail -n 1
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(cmd_exec "$from" kubeadm version -o short)
EOF
  )
  # kubeadm join ENDPOINT --token TOKEN --discovery-token-ca-cert-hash HASH
  words=$(cmd_exec "$from" kubeadm token create --print-join-command); read -ra words <<<"$words"
  run_kubeadm "$n" join "${@:3}" <<EOF
apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "${words[2]}", token: ${words[4]}, caCertHashes: ["${words[6]}"]}
controlPlane:
  certificateKey: "$key"
  localAPIEndpoint: {advertiseAddress: "$(ip_of "$n")"}
$(registration "$n")
EOF
}

# all_ready N - N Ready nodes, each with its four static pods and kube-proxy Ready.
all_ready() {
  (($(cmd_exec hub kubectl --request-timeout=5s get nodes --no-headers | grep -cw Ready) == $1)) &&
    (($(cmd_exec hub kubectl --request-timeout=5s get pods -n kube-system --no-headers | grep -c '1/1 *Running') == 5 * $1)) ||
    { sleep 1; false; }
}

cmd_up() {
  [[ ${1:-} =~ ^[1-$MAX_NODES]$ ]] || die "usage: up N (1..$MAX_NODES)"
  [[ ! -d $LAB_DIR/nodes ]] || die "run 'down' first"
  local i
  for ((i = 1; i <= $1; i++)); do cmd_boot "n$i"; done
  cmd_init
  for ((i = 2; i <= $1; i++)); do cmd_join "n$i"; done
  retry 300 all_ready "$1"
  log "$1 nodes ready; try: $0 exec hub kubectl get pods -A"
}
