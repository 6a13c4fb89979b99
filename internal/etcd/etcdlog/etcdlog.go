// Package etcdlog finds, in etcd's output, etcd's own reason for dying.
package etcdlog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
	"unicode"
)

// Blame is what a death is put down to.
type Blame int

// What etcd dies of.
const (
	// Environment is ports, flags, certificates, a full disk, and whatever is
	// not known to be the data's fault: rebuilding the member would not help.
	Environment Blame = iota
	// Data is a damaged log or database.
	Data
	// Overrun is a log that is shorter than the leader knows it to have been.
	Overrun
	// Removal is how a member ends that finds itself out of the cluster.
	Removal
	// Signal is a kill from outside, such as the kernel's for memory. It leaves no
	// last words, so Explain never finds it.
	Signal
)

// Death is why etcd ended.
type Death struct {
	// Cause is one short line, or empty if etcd gave no reason.
	Cause string
	Blame Blame
}

const maxCause = 300

var (
	// plainCause matches the last words that do not go through etcd's logger.
	plainCause = regexp.MustCompile(`^(panic: |fatal error: |unexpected fault address|flag provided but not defined|flag needs an argument|invalid (boolean )?value )`)
	// removal has the panic of a removed member that is asked for its status, too.
	removal = regexp.MustCompile(`permanently removed|failed to find local ID in cluster members`)
	// environmental is tried first, since "cannot write the WAL" may be a full disk.
	environmental = regexp.MustCompile(`(?i)no space left|quota exceeded|permission denied|not permitted|read-only file system|too many open files|` +
		`cannot allocate memory|out of memory|file too large|already locked|bind: |x509|tls: |is not supported|downgrade|incompatible|disallowed v2|flag`)
	damage = regexp.MustCompile(`(?i)\bwal(pb)?\b|crc mismatch|checksum|corrupt|invalid database|snap: |snapshot|consistent.?index|bbolt|\bpage\b|` +
		`freelist|unmarshal|input/output error|inconsisten|failed to open database`)
	// filePath is left out of the matching, since a directory can be called anything.
	filePath = regexp.MustCompile(`(^|[\s"'])/[^\s:"']+`)
	// storageFrame matches the stack of a crash while reading the data.
	storageFrame = regexp.MustCompile(`go\.etcd\.io/(bbolt|raft|etcd/raft|etcd/server/v3/(storage|mvcc|wal))`)
)

// Explain reads the output of one run of etcd.
func Explain(output []byte) Death {
	var hint string
	for line := range bytes.Lines(output) {
		output = output[len(line):]
		cause, final := reason(line)
		if final {
			// The first goroutine that a crash prints is the one that crashed.
			_, stack, _ := bytes.Cut(output, []byte("\ngoroutine "))
			stack, _, _ = bytes.Cut(stack, []byte("\n\n"))
			return Death{tidy(cause), blame(cause, stack)}
		}
		hint = cmp.Or(cause, hint)
	}
	if removal.MatchString(hint) {
		return Death{tidy(hint), Removal}
	}
	return Death{Cause: tidy(hint)}
}

// reason returns the cause that a line gives, and whether etcd dies on the spot.
func reason(line []byte) (cause string, final bool) {
	if plainCause.Match(line) {
		return string(line), true
	}
	var entry struct{ Level, Msg, Error string }
	if json.Unmarshal(line, &entry) != nil {
		return "", false
	}
	final = entry.Level == "fatal" || entry.Level == "panic"
	switch entry.Msg {
	case "discovery failed", "failed to start etcd", "failed to verify flags", "server error":
		// These headings say nothing, or mislead.
		return cmp.Or(entry.Error, entry.Msg), final
	}
	switch {
	case !final:
		return "", false
	case entry.Error == "":
		return entry.Msg, true
	}
	return entry.Msg + ": " + entry.Error, true
}

func blame(cause string, stack []byte) Blame {
	cause = filePath.ReplaceAllString(cause, " ")
	switch {
	case strings.Contains(cause, "tocommit("):
		return Overrun
	case removal.MatchString(cause):
		return Removal
	case environmental.MatchString(cause):
		return Environment
	case damage.MatchString(cause), storageFrame.Match(stack):
		return Data
	}
	return Environment
}

// tidy makes text fit for one line of a terminal.
func tidy(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxCause {
		return string(line[:maxCause]) + "…"
	}
	return string(line)
}
