#!/bin/sh
# Becomes systemd, as the first process of new PID, mount and cgroup namespaces.
# It sees none of the host's units, and can change none of the host's settings.
# Usage: boot.sh DIRECTORY-OF-UNITS
set -eu
mount() { command mount -n "$@"; }
mount -t proc proc /proc
mount --bind -o ro /proc/sys /proc/sys
mount --bind -o ro /sys /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/dev
cp -a /dev/null /dev/zero /dev/random /dev/urandom /run/dev
for dir in /dev /etc /var /lib/systemd/system /lib/systemd/system-generators; do
	[ ! -d $dir ] || mount -t tmpfs -o mode=755 tmpfs $dir
done
cp -a /run/dev/* /dev
printf 'root:x:0:0::/:/bin/sh\netcd:x:900:900::/:/bin/sh\n' >/etc/passwd
printf 'root:x:0:\netcd:x:900:\n' >/etc/group
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
mkdir -p /etc/systemd/system
cp "$1"/*.service /etc/systemd/system
export container=test
exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-net_admin /lib/systemd/systemd --unit=etcd.service --log-target=console
