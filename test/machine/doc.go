// Package machine tests quorate among the firewalls, names, interfaces and mount
// options of real machines. Its tests need root, and the build tag cluster.
package machine
