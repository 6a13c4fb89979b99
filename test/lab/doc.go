// Package lab tests quorate in a real kubeadm cluster, which lab.sh builds in
// namespaces. The tests have the build tag `cluster`, and need root.
package lab
