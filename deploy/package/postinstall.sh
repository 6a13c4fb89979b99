#!/bin/sh
# Only the agent restarts; the keeper and etcd run on.
set -e
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  systemctl try-restart quorate.service
fi
