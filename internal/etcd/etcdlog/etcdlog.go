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
	// Environment is ports, flags, certificates, memory, and whatever is not
	// known to be the data's fault: rebuilding the member would not help.
	Environment Blame = iota
	// Data is a damaged log or database.
	Data
	// Overrun is a log that is shorter than the leader knows it to have been.
	Overrun
	// Removal is how a member ends that finds itself out of the cluster.
	Removal
	// Disk is a disk that is full or read-only.
	Disk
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
	// unwritable and environmental are tried first, since etcd names its log or
	// database whatever kept it from them. They hold whole phrases, because a word
	// such as "flag" is also in bbolt's complaints about its pages.
	unwritable    = regexp.MustCompile(`(?i)no space left on device|disk quota exceeded|read-only file system`)
	environmental = regexp.MustCompile(`(?i)permission denied|operation not permitted|too many open files|file too large|file already locked|` +
		`input/output error|no such device|stale (nfs )?file handle|transport endpoint is not connected|structure needs cleaning|` +
		`cannot allocate memory|out of memory|resource temporarily unavailable|fatal error: (newosproc|thread exhaustion)|` +
		`\bbind: |\bx509: |\btls: |is not supported|downgrade|incompatible|disallowed v2|` +
		`flag provided but not defined|flag needs an argument|invalid (boolean )?value .* for (flag )?-|is not a valid flag|bootstrap flags are set|(^|[\s"'])--[a-z]`)
	damage = regexp.MustCompile(`(?i)\bwal(pb)?\b|crc mismatch|checksum|corrupt|invalid database|snap: |snapshot|consistent.?index|bbolt|\bpage\b|` +
		`freelist|unmarshal|inconsisten|failed to open database|unexpected bucket header flag`)
	// filePath is left out of the matching, since a directory can be called anything.
	filePath = regexp.MustCompile(`(^|[\s"'])/[^\s:"']+`)
	// storageFrame matches the stack of a crash while reading the data.
	storageFrame = regexp.MustCompile(`go\.etcd\.io/(bbolt|raft|etcd/raft|etcd/server/v3/(storage|mvcc|wal))`)
)

// Explain reads the output of one run of etcd.
func Explain(output []byte) Death {
	var hint, repair string
	for line := range bytes.Lines(output) {
		output = output[len(line):]
		cause, final := reason(line)
		if final {
			if repair != "" && strings.HasPrefix(cause, "failed to repair WAL") {
				cause = "failed to repair WAL: " + repair
			}
			// The first goroutine that a crash prints is the one that crashed.
			_, stack, _ := bytes.Cut(output, []byte("\ngoroutine "))
			stack, _, _ = bytes.Cut(stack, []byte("\n\n"))
			return Death{tidy(cause), blame(cause, stack)}
		}
		hint, repair = cmp.Or(cause, hint), cmp.Or(repairObstacle(line), repair)
	}
	if removal.MatchString(hint) {
		return Death{tidy(hint), Removal}
	}
	return Death{Cause: tidy(hint)}
}

// LastPlainLine returns the last line of some output, unless etcd's logger wrote
// it. It is all that a loader or a wrapper script says of its failure.
func LastPlainLine(output []byte) string {
	output = bytes.TrimSpace(output)
	if line := output[bytes.LastIndexByte(output, '\n')+1:]; !json.Valid(line) {
		return tidy(string(line))
	}
	return ""
}

// entry is a line of etcd's logger.
type entry struct{ Level, Msg, Error string }

// repairObstacle returns what kept etcd from repairing a torn log. Its last words
// name only the tear.
func repairObstacle(line []byte) string {
	var e entry
	if !bytes.Contains(line, []byte("wal/repair.go")) || json.Unmarshal(line, &e) != nil || e.Level != "warn" {
		return ""
	}
	return e.Error
}

// NoRoomForSnapshot reports whether the output says that the disk could not take
// the leader's database. etcd lives on, and is sent it again.
func NoRoomForSnapshot(output []byte) bool {
	const failure = "failed to save incoming database snapshot"
	for line := range bytes.Lines(output) {
		var e entry
		if bytes.Contains(line, []byte(failure)) && json.Unmarshal(line, &e) == nil && e.Msg == failure && unwritable.MatchString(e.Error) {
			return true
		}
	}
	return false
}

// reason returns the cause that a line gives, and whether etcd dies on the spot.
func reason(line []byte) (cause string, final bool) {
	if plainCause.Match(line) {
		return string(line), true
	}
	var entry entry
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
	case unwritable.MatchString(cause):
		return Disk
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
