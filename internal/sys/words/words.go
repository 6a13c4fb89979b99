// Package words keeps text from outside harmless in a terminal and in a shell.
package words

import (
	"regexp"
	"strings"
	"unicode"
)

// Clean makes one line of text that came from a user or from etcd, without
// the characters that move a cursor or reverse the reading order.
func Clean(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsControl(r), unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, text)
}

var shellSafe = regexp.MustCompile(`^[-A-Za-z0-9_./:,@%+=]+$`)

// ShellQuote returns text as one word of a POSIX shell.
func ShellQuote(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
