apiVersion: v2
name: quorate
description: Looks after the etcd of a kubeadm control plane
type: application
version: "@VERSION@"
appVersion: "@VERSION@"
