// Reaper cleans up after a test, however the test ends. When its standard input
// closes, it kills the processes that belong to a directory and removes it.
//
// Usage: reaper DIR. It leaves the files if $QUORATE_TEST_KEEP is set.
package main

import (
	"io"
	"log"
	"os"

	"quorate.dev/quorate/test/harness/sweep"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: reaper DIR")
	}
	dir := os.Args[1]
	_, _ = io.Copy(io.Discard, os.Stdin)
	if err := sweep.Kill(dir); err != nil {
		log.Fatal(err)
	}
	if os.Getenv("QUORATE_TEST_KEEP") != "" {
		return
	}
	if err := os.RemoveAll(dir); err != nil {
		log.Fatal(err)
	}
}
