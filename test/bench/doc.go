// Package bench measures quorate beside a baseline, in the same run, and prints
// one table. Its rows are tests behind the build tag `bench`; `make bench` runs
// them. To add one, call register from an init function in a new file.
package bench
