// Package fault strikes a real cluster while it joins, removes, rolls out,
// rotates and backs up. Each node has a network namespace and a disk of its own,
// so the tests need root, and are behind the build tag `cluster`.
package fault
