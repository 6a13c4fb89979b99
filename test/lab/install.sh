# shellcheck shell=bash
# Part of lab.sh: programs and images.

# add_program ROOT FILE - copy a program, and any libraries it needs, into an image.
add_program() {
  install -D "$2" "$1/usr/local/bin/$(basename "$2")"
  # Always the loader: conda-forge's kube-* are PIE and need it, though ldd says "static".
  install -D /lib64/ld-linux-x86-64.so.2 "$1/lib64/ld-linux-x86-64.so.2"
  local lib
  for lib in $(LD_LIBRARY_PATH=$OPT/lib ldd "$2" 2>/dev/null | awk '$2 == "=>" {print $3}'); do
    install -D "$lib" "$1/lib/x86_64-linux-gnu/$(basename "$lib")"
  done
}

# make_image NAME:TAG CMD_JSON PROGRAM... - write a one-layer "docker save" archive.
# ENTRYPOINT, if set, is JSON too.
make_image() {
  local ref=$1 cmd=$2 tmp=$LAB_DIR/tmp-image p; shift 2
  rm -rf "$tmp"; mkdir -p "$tmp/root/tmp"
  for p; do add_program "$tmp/root" "$p"; done
  if [[ -e $tmp/root/usr/local/bin/busybox ]]; then
    mkdir "$tmp/root/bin"
    for p in $("$OPT/bin/busybox" --list); do ln -s /usr/local/bin/busybox "$tmp/root/bin/$p"; done
  fi
  tar -C "$tmp/root" -cf "$tmp/layer.tar" .
  cat >"$tmp/config.json" <<EOF
{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/usr/local/bin:/bin"],"Entrypoint":${ENTRYPOINT:-null},"Cmd":$cmd},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(sha256sum <"$tmp/layer.tar" | cut -c-64)"]}}
EOF
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$REPO/$ref\"],\"Layers\":[\"layer.tar\"]}]" >"$tmp/manifest.json"
  tar -C "$tmp" -cf "$OPT/images/${ref/:/_}.tar" manifest.json config.json layer.tar
  rm -rf "$tmp"
}

# import_everywhere FILE - load an archive in the images directory into the running nodes.
import_everywhere() {
  local i
  for ((i = 1; i <= MAX_NODES; i++)); do
    if pid_of "n$i" >/dev/null; then cmd_exec "n$i" ctr images import "/opt/lab/images/$1" >/dev/null; fi
  done
}

cmd_image() {
  [[ $# -ge 2 && $1 =~ ^[a-z0-9-]+:[A-Za-z0-9._-]+$ ]] || die "usage: image NAME:TAG PROGRAM..."
  make_image "$1" "[\"${2##*/}\"]" "${@:2}"
  import_everywhere "${1/:/_}.tar"
}

cmd_load() {
  [[ -f ${1:-} && $1 == *.tar ]] || die "usage: load ARCHIVE.tar"
  cp "$1" "$OPT/images/"
  import_everywhere "${1##*/}"
}

# add_release VERSION ETCD - a Kubernetes version's images, and its programs in $OPT/vVERSION.
add_release() {
  local bin=$LAB_DIR/download/k8s-$1/bin to=$OPT/v$1 p
  log "fetching Kubernetes $1"
  micromamba create -q -y -p "${bin%/bin}" -c conda-forge \
    "kubernetes-server=$1" "kubernetes-node=$1" "kubernetes-client=$1"
  mkdir "$to"; cp "$bin"/{kubeadm,kubelet,kubectl} "$to/"

  log "building images"
  # kubeadm picks etcd's flags by the image tag, so the tag must be the true version.
  "$2" --version | awk '/^etcd Version/ {print $3 "-0"}' >"$to/etcd-tag"
  "$to/kubeadm" config images list --kubernetes-version "v$1" --image-repository "$REPO" |
    sed -n 's/.*pause://p' >"$to/pause-tag"
  make_image "etcd:$(<"$to/etcd-tag")" '["etcd"]' "$2"
  # `kubeadm upgrade` first runs a Job with `pause -v`, which must end.
  ENTRYPOINT='["sh","-c","[ $1 ] || exec sleep 2147483647","pause"]' \
    make_image "pause:$(<"$to/pause-tag")" null "$OPT/bin/busybox"
  for p in kube-apiserver kube-controller-manager kube-scheduler; do
    make_image "$p:v$1" "[\"$p\"]" "$bin/$p"
  done
  make_image "kube-proxy:v$1" '["kube-proxy"]' "$bin/kube-proxy" "$OPT/bin/nft"
}

# cmd_install ETCD ETCDCTL [VERSION ETCD] - the last two are a Kubernetes to upgrade to, and its etcd.
cmd_install() {
  local etcd=${1:-} etcdctl=${2:-} dl=$LAB_DIR/download p
  [[ -x $etcd && -x $etcdctl && ($# == 2 || -x ${4:-}) ]] || die "usage: install ETCD ETCDCTL [VERSION ETCD]"
  [[ ! -d $LAB_DIR/nodes ]] || die "run 'down' first"
  rm -rf "$OPT" "$dl"; mkdir -p "$OPT"/{bin,lib,cni,images} "$dl"

  # Unpacked, not installed: no maintainer script runs and no daemon starts.
  log "fetching Debian packages"
  (cd "$dl" && apt-get -qq -o APT::Sandbox::User=root download containerd runc \
    containernetworking-plugins busybox-static nftables libnftables1 libnftnl11 libjansson4 \
    libedit2 haproxy liblua5.3-0 libopentracing-c-wrapper0 libopentracing1)
  for p in "$dl"/*.deb; do dpkg -x "$p" "$dl/deb"; done
  cp "$dl"/deb/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$dl"/deb/usr/sbin/{runc,nft,haproxy} \
    "$dl/deb/bin/busybox" "$OPT/bin/"
  cp "$dl"/deb/usr/lib/cni/{ptp,host-local,loopback} "$OPT/cni/"
  cp -a "$dl"/deb/usr/lib/x86_64-linux-gnu/*.so* "$OPT/lib/"

  cp "$etcdctl" "$OPT/bin/etcdctl"
  make_image busybox:lab '["sh"]' "$OPT/bin/busybox"
  add_release "$LAB_K8S" "$etcd"
  ln "$OPT/v$LAB_K8S"/kube* "$OPT/bin/"
  ln "$OPT/v$LAB_K8S"/*-tag "$OPT/"
  if (($# > 2)); then add_release "$3" "$4"; fi

  # kubeadm starts and stops the kubelet through systemctl. This stand-in knows only
  # that unit; the node's init (below) does the restarting.
  cat >"$OPT/bin/systemctl" <<'EOF'
#!/bin/bash
running() { [[ -s /run/kubelet.pid ]] && kill -0 "$(</run/kubelet.pid)" 2>/dev/null; }
stop() {
  touch /run/kubelet.stopped
  running && kill "$(</run/kubelet.pid)"
  for _ in {1..100}; do running || return 0; sleep 0.1; done
  kill -KILL "$(</run/kubelet.pid)"
}
[[ $1 == daemon-reload ]] && exit 0
[[ $2 == kubelet || $2 == kubelet.service ]] || { echo "Unit $2 could not be found."; exit 4; }
case $1 in
  stop) stop ;;
  start) rm -f /run/kubelet.stopped ;;
  restart) stop; rm -f /run/kubelet.stopped ;;
  is-enabled) echo enabled ;;
  is-active | status) if running; then echo active; else echo inactive; exit 3; fi ;;
  *) exit 1 ;;
esac
EOF
  chmod +x "$OPT/bin/systemctl"
  rm -rf "$dl"
  log "installed in $OPT (etcd $(<"$OPT/etcd-tag"))"
}
