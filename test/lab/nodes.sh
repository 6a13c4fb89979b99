# shellcheck shell=bash
# Part of lab.sh: the hub and the nodes, as process trees in namespaces.

# record_pid NAME - called by a namespace's init while the host's /proc is still mounted.
record_pid() {
  local stat; read -ra stat </proc/self/stat
  echo "${stat[0]} ${stat[21]}" >"$LAB_DIR/nodes/$1/pid"
}

# pid_of NAME - host PID of NAME's init. The start time guards against a reused PID.
pid_of() {
  local pid started stat
  { read -r pid started <"$LAB_DIR/nodes/$1/pid" && read -ra stat <"/proc/$pid/stat"; } 2>/dev/null || return 1
  [[ ${stat[21]} == "$started" && ${stat[2]} != Z ]] && echo "$pid"
}
is_dead() { ! pid_of "$1"; }
net_of() { local pid; pid=$(pid_of "$1") || die "$1 is not running"; shift; nsenter -t "$pid" -n "$@"; }

# enter_cgroups NODE - move this shell into a fresh child of its own cgroup in every
# hierarchy. The caller's limits still apply, and the node sees only these subtrees.
enter_cgroups() {
  local name ctl path dir f
  name=k8slab-$(cksum <<<"$LAB_DIR" | cut -d' ' -f1)-$1
  : >"$LAB_DIR/nodes/$1/cgroups"
  while IFS=: read -r _ ctl path; do
    ctl=${ctl#name=}; ctl=${ctl:-unified}
    [[ -d /sys/fs/cgroup/$ctl ]] || continue
    dir=/sys/fs/cgroup/$ctl${path%/}/$name
    mkdir "$dir"
    echo "$ctl $dir" >>"$LAB_DIR/nodes/$1/cgroups"
    if [[ $ctl == cpuset ]]; then for f in cpus mems; do cat "$dir/../cpuset.$f" >"$dir/cpuset.$f"; done; fi
    echo $BASHPID >"$dir/cgroup.procs"
  done <<<"$(</proc/self/cgroup)"
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

# PID 1 of the hub: the bridge, and haproxy as the control-plane endpoint.
hub_init() {
  local d=$LAB_DIR/nodes/hub i
  record_pid hub
  ip link set lo up
  ip link add br0 address 02:00:00:77:00:00 type bridge
  printf 'addr add %s dev br0\nlink set br0 up\n' "$HUB$ON_LINK" | ip -batch -
  cat >"$d/haproxy.cfg" <<EOF
global
  maxconn 1000
  nbthread 1
listen apiserver
  bind $(api_at "$HUB")
  mode tcp
  timeout connect 1s
  timeout client 1h
  timeout server 1h
  option redispatch 1
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s fall 2 rise 1
EOF
  for ((i = 1; i <= MAX_NODES; i++)); do echo "  server n$i $(api_at "$(ip_of n$i)")"; done >>"$d/haproxy.cfg"
  touch "$d/ready"
  LD_LIBRARY_PATH=$OPT/lib exec "$OPT/bin/haproxy" -db -f "$d/haproxy.cfg"
}

start_hub() {
  pid_of hub >/dev/null && return
  mkdir -p "$LAB_DIR/nodes/hub"; rm -f "$LAB_DIR/nodes/hub/ready"
  setsid -f unshare --net --pid --fork "$SELF" _hub_init </dev/null &>"$LAB_DIR/nodes/hub/init.log"
  retry 10 test -e "$LAB_DIR/nodes/hub/ready"
}

# make_disk NODE - the files of a blank node.
make_disk() {
  local r=$LAB_DIR/nodes/$1/root p
  mkdir -p "$r"/{usr,proc,sys,dev,run,tmp,root,opt/lab,var/{lib,log},etc/{containerd,cni/net.d,kubernetes/manifests}} \
    "$LAB_DIR/nodes/$1"/usr-{upper,work}
  for p in bin sbin lib lib64; do ln -s "usr/$p" "$r/$p"; done
  ln -s ../run "$r/var/run"
  cp -aL /etc/os-release "$r/etc/"; cp -a /etc/alternatives "$r/etc/"
  echo root:x:0:0::/root:/bin/bash >"$r/etc/passwd"; echo root:x:0: >"$r/etc/group"
  printf '127.0.0.1 localhost\n%s %s\n' "$(ip_of "$1")" "$1" >"$r/etc/hosts"
  echo 'nameserver 127.0.0.1' >"$r/etc/resolv.conf"
  tr -d - </proc/sys/kernel/random/uuid >"$r/etc/machine-id"
  cat >"$r/etc/containerd/config.toml" <<EOF
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$REPO/pause:$(<"$OPT/pause-tag")"
  restrict_oom_score_adj = true # a negative score needs CAP_SYS_RESOURCE
  disable_apparmor = true
  registry = {config_path = "/etc/containerd/certs.d"}
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/opt/lab/cni"
    conf_dir = "/etc/cni/net.d"
EOF
  cat >"$r/etc/cni/net.d/10-lab.conflist" <<EOF
{"cniVersion":"0.4.0","name":"lab","plugins":[{"type":"ptp",
 "ipam":{"type":"host-local","dataDir":"/run/cni-ipam","subnet":"$(pods_of "$1")","routes":[{"dst":"$ANYWHERE"}]}}]}
EOF
  [[ $TOPOLOGY != kubespray ]] || kubespray_disk "$r"
}

# PID 1 of a node, first half: build the mount tree and pivot into it.
node_init() {
  local d=$LAB_DIR/nodes/$1 r=$LAB_DIR/nodes/$1/root ctl dir p
  record_pid "$1"
  hostname "$1"
  mount() { command mount -n "$@"; } # or it creates /run/mount on the host
  mount --bind "$r" "$r"
  mount -t overlay overlay -o "lowerdir=/usr,upperdir=$d/usr-upper,workdir=$d/usr-work" "$r/usr"
  mount --bind -o ro "$OPT" "$r/opt/lab"
  mkdir -p "$LAB_DIR/nodes/shared" "$r/mnt/shared"
  mount --bind "$LAB_DIR/nodes/shared" "$r/mnt/shared"
  mount -t tmpfs -o mode=755 tmpfs "$r/run"

  # No host disks and no kernel log. The kubelet only needs /dev/kmsg to open.
  mount -t tmpfs -o mode=755 tmpfs "$r/dev"
  cp -a /dev/{null,zero,full,random,urandom,tty} "$r/dev/"
  mkdir "$r"/dev/{pts,shm}
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$r/dev/pts"
  ln -s pts/ptmx "$r/dev/ptmx"; ln -s null "$r/dev/kmsg"; ln -s /proc/self/fd "$r/dev/fd"
  ln -s fd/0 "$r/dev/stdin"; ln -s fd/1 "$r/dev/stdout"; ln -s fd/2 "$r/dev/stderr"

  # Host-wide sysctls are read-only, and those the kubelet insists on are plain files
  # that already hold the values it wants.
  mount -t proc proc "$r/proc"
  for p in kernel vm fs; do mount --bind -o ro "$r/proc/sys/$p" "$r/proc/sys/$p"; done
  mkdir "$r/run/sysctl"
  for p in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${p#*=}" >"$r/run/sysctl/${p//[\/=]/_}"
    mount --bind "$r/run/sysctl/${p//[\/=]/_}" "$r/proc/sys/${p%=*}"
  done

  mount -t sysfs -o ro sysfs "$r/sys"
  mount -t tmpfs -o mode=755 tmpfs "$r/sys/fs/cgroup"
  while read -r ctl dir; do
    mkdir "$r/sys/fs/cgroup/$ctl"; mount --bind "$dir" "$r/sys/fs/cgroup/$ctl"
  done <"$d/cgroups"

  { declare -f node_main; echo node_main; } >"$r/run/init"
  cd "$r"; mkdir -p .old; pivot_root . .old
  hash -r; umount -l /.old; rmdir /.old
  mount --make-rshared / # for pod volumes; no longer connected to any host mount
  exec env -i "${NODE_ENV[@]}" bash /run/init
}

# PID 1 of a node, second half: what systemd and kubeadm's kubelet drop-in would do.
node_main() {
  while :; do containerd &>>/var/log/containerd.log; sleep 1; done &
  while :; do
    if [[ -e /var/lib/kubelet/config.yaml && -e /var/lib/kubelet/kubeadm-flags.env && ! -e /run/kubelet.stopped ]]; then
      . /var/lib/kubelet/kubeadm-flags.env
      hash -r
      # shellcheck disable=SC2086
      kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
        --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS &>>/var/log/kubelet.log &
      echo $! >/run/kubelet.pid; wait $!; rm -f /run/kubelet.pid
    fi
    sleep 0.5
  done
}

cmd_boot() {
  check_node "${1:-}"
  local n=$1 d=$LAB_DIR/nodes/$1 i
  [[ -x $OPT/bin/systemctl ]] || die "run 'install' first"
  [[ -d /sys/fs/cgroup/memory ]] || die "only cgroup v1 hosts are supported"
  pid_of "$n" >/dev/null && die "$n is already running"
  start_hub
  [[ -d $d/root ]] || make_disk "$n"
  cmd_kill "$n" # clears what a crashed node left
  (
    enter_cgroups "$n"
    exec setsid -f unshare --mount --propagation private --pid --net --uts --ipc --cgroup --fork "$SELF" _node_init "$n"
  ) </dev/null &>"$d/init.log"
  retry 10 pid_of "$n"

  # A fixed MAC keeps the neighbours' ARP caches right when an address is reused. The
  # default route, which kubeadm and Service addresses need, ends at the hub.
  net_of hub ip link add "$n" type veth peer name eth0 address "02:00:00:77:00:0${n#n}" netns "$(pid_of "$n")"
  net_of hub ip link set "$n" master br0 up
  {
    echo "link set lo up"; echo "addr add $(ip_of "$n")$ON_LINK dev eth0"; echo "link set eth0 up"
    echo "route add default via $HUB"
    for ((i = 1; i <= MAX_NODES; i++)); do [[ n$i == "$n" ]] || echo "route add $(pods_of n$i) via $(ip_of n$i)"; done
  } | net_of "$n" ip -batch -
  net_of "$n" sh -c "echo 1 >/proc/sys/net/$FORWARDING" # per network namespace
  [[ $TOPOLOGY != second-network ]] || plug_second_network "$n"

  retry 30 test -S "/proc/$(pid_of "$n")/root/run/containerd/containerd.sock"
  if [[ ! -e $d/imported ]]; then
    cmd_exec "$n" sh -ec 'for f in /opt/lab/images/*.tar; do ctr images import "$f"; done' >/dev/null
    touch "$d/imported"
  fi
  log "$n booted at $(ip_of "$n")"
}

cmd_exec() {
  local n=${1:-} pid pki=/etc/kubernetes/pki/etcd
  (($# >= 2)) || die "usage: exec NODE CMD..."
  shift
  pid=$(pid_of "$n") || die "$n is not running"
  if [[ $n == hub ]]; then # the host's files, the lab's network
    nsenter -t "$pid" -n env -i "PATH=$OPT/bin:$PATH" "HOME=$LAB_DIR/nodes/hub" "KUBECONFIG=$LAB_DIR/nodes/admin.conf" "$@"
  else
    nsenter -t "$pid" -m -p -n -u -i -C env -i "${NODE_ENV[@]}" KUBECONFIG=/etc/kubernetes/admin.conf \
      CONTAINERD_NAMESPACE=k8s.io ETCDCTL_CACERT=$pki/ca.crt \
      ETCDCTL_CERT=$pki/healthcheck-client.crt ETCDCTL_KEY=$pki/healthcheck-client.key "$@"
  fi
}

# Killing a PID namespace's init ends every process in it, and its mounts go with them.
cmd_kill() {
  local n=$1 pid dir
  if pid=$(pid_of "$n"); then
    kill -KILL "$pid"
    retry 60 is_dead "$n"
  fi
  # The kernel frees a network namespace lazily; free the link's name now.
  if [[ $n != hub ]] && pid_of hub >/dev/null; then
    printf 'link del %s\n' "$n" "$n-2" | net_of hub ip -force -batch - 2>/dev/null || true
  fi
  if [[ -e $LAB_DIR/nodes/$n/cgroups ]]; then
    while read -r _ dir; do retry 30 remove_cgroup "$dir"; done <"$LAB_DIR/nodes/$n/cgroups"
    rm "$LAB_DIR/nodes/$n/cgroups"
  fi
}

cmd_wipe() { cmd_kill "$1"; rm -rf --one-file-system "$LAB_DIR/nodes/$1"; }

cmd_down() {
  local d
  for d in "$LAB_DIR"/nodes/n[1-9] "$LAB_DIR/nodes/hub"; do [[ ! -d $d ]] || cmd_kill "${d##*/}"; done
  rm -rf --one-file-system "$LAB_DIR/nodes"
  log "down"
}
