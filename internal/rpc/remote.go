package rpc

import "quorate.dev/quorate/internal/remote"

// Remote runs a workstation's command, or fetches more of its output. The
// agent that is asked passes it on to the one that it names.
var Remote = NewCall[remote.Exchange, remote.Output]("Remote", Nodes)
