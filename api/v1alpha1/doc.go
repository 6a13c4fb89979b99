// Package v1alpha1 defines the Etcd type: the file for `quorate apply`, the
// custom resource, and the output of `quorate status -o json`.
//
// +kubebuilder:object:generate=true
// +groupName=quorate.dev
package v1alpha1
