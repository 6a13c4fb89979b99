apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: quorate
spec:
  version: v@VERSION@
  shortDescription: Look after a cluster's etcd, with no ssh
  description: |
    Shows the state of an etcd cluster that quorate runs, and backs it up, restarts
    it, defragments it and rotates its certificates, through the API server.
  caveats: |
    For completion, link or copy kubectl-quorate to the name
    kubectl_complete-quorate, on the PATH.
  platforms:
