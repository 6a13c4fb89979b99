// Package remote describes a command that is typed on a workstation and runs on
// a node: which there are, who may run each, and how their output travels. It
// builds for every desktop.
//
// The workstation fetches the output in numbered pieces, and may repeat any
// request. So a command outlasts the API server or the gateway that carries it,
// which the command itself may restart.
package remote

import (
	"io/fs"
	"time"
)

// Where the gateway is, and what it asks of a caller.
const (
	Namespace = "quorate-system"
	Service   = "quorate-gateway"
	PortName  = "gateway"
	Port      = 2385
	// ProxyName is the gateway in the API server's services/proxy, and in RBAC.
	ProxyName = "https:" + Service + ":" + PortName
	Path      = "/v1/exchange"
	// TokenHeader carries the token, since the API server keeps Authorization for itself.
	TokenHeader = "Quorate-Token"
	Audience    = "quorate.dev/gateway"
	// TokenLifetime is the shortest that Kubernetes grants, and the longest that the gateway takes.
	TokenLifetime = 10 * time.Minute
)

// Abandoned is how long a command goes on while nobody fetches its output.
const Abandoned = 2 * time.Minute

// Exchange asks for more of a command's output.
type Exchange struct {
	// Node is the name of the node on which the command runs.
	Node string `json:"node"`
	// ID is random, and made up by the workstation.
	ID string `json:"id"`
	// Role is set by the gateway, from the token.
	Role Role `json:"role,omitempty"`
	// Start is sent until it has had a reply.
	Start *Command `json:"start,omitempty"`
	// Seen counts the pieces that have arrived.
	Seen int `json:"seen"`
	// Answer is what was typed after the last piece seen, which was a question.
	Answer *string `json:"answer,omitempty"`
	// Interrupt is Ctrl-C.
	Interrupt bool `json:"interrupt,omitempty"`
}

// Output holds the pieces that follow those seen. It is empty if none came for a few seconds.
type Output struct {
	Pieces []Piece `json:"pieces,omitempty"`
}

// Command is a command line, already taken apart so that no word can pass for a flag.
type Command struct {
	Verb  string    `json:"verb"`
	Flags []Setting `json:"flags,omitempty"`
	Args  []string  `json:"args,omitempty"`
	// By is who the workstation says it is. It only labels events.
	By string `json:"by,omitempty"`
	// CanAsk is set if a person is there to answer.
	CanAsk bool   `json:"canAsk,omitempty"`
	Stdout Screen `json:"stdout,omitzero"`
	Stderr Screen `json:"stderr,omitzero"`
}

// Setting is a flag's value.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Screen says what one of the workstation's streams can show.
type Screen struct {
	Terminal bool `json:"terminal,omitempty"`
	Colour   bool `json:"colour,omitempty"`
}

// Kind says what a piece is.
type Kind string

// The kinds of piece.
const (
	Stdout Kind = "stdout"
	Stderr Kind = "stderr"
	// Question means that the command waits for a line.
	Question Kind = "question"
	// File begins a file, and Content adds to it. Files count only if the command succeeds.
	File    Kind = "file"
	Content Kind = "content"
	// Exit is the last piece.
	Exit Kind = "exit"
)

// Piece is one part of a command's output.
type Piece struct {
	Kind Kind   `json:"kind"`
	Data []byte `json:"data,omitempty"`
	// Name and Mode are a File's. The name is relative, with slashes.
	Name string      `json:"name,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	// Code is that of the Exit.
	Code int `json:"code,omitempty"`
}
