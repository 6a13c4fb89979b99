package session

import (
	"bufio"
	"context"
	"encoding/gob"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/sys/store"
)

// TestMain also plays quorate: `logs` prints for ever, and any other verb asks twice.
func TestMain(m *testing.M) {
	if len(os.Args) < 4 || os.Args[1] != "remote" {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	out, in := gob.NewEncoder(os.Stdout), bufio.NewReader(os.Stdin)
	for strings.Contains(os.Args[3], `"logs"`) && ctx.Err() == nil {
		_ = out.Encode(remote.Piece{Kind: remote.Stdout, Data: make([]byte, 64<<10)})
	}
	stop()
	for i := 0; i < 2 && !strings.Contains(os.Args[3], `"logs"`); i++ {
		_ = out.Encode(remote.Piece{Kind: remote.Question})
		line, _ := in.ReadBytes('\n')
		_ = out.Encode(remote.Piece{Kind: remote.Stdout, Data: line})
	}
	os.Exit(3)
}

func starting(verb, id string) remote.Exchange {
	return remote.Exchange{Role: remote.Operate, ID: strings.Repeat(id, minID), Start: &remote.Command{Verb: verb}}
}

func TestOnlyTheTablesVerbsAndFlagsStart(t *testing.T) {
	h := NewHost(store.Dir(t.TempDir()))
	for want, c := range map[string]remote.Command{
		`does not run "restore"`:    {Verb: "restore"},
		`does not run "backup"`:     {Verb: "backup", Args: []string{"create"}},
		`the flag "to"`:             {Verb: "backup create", Flags: []remote.Setting{{Name: "to", Value: "/etc"}}},
		`the flag "out"`:            {Verb: "bundle", Flags: []remote.Setting{{Name: "out", Value: "/etc"}}},
		`the flag "dir"`:            {Verb: "status", Flags: []remote.Setting{{Name: "dir", Value: "/etc"}}},
		"takes the role administer": {Verb: "certs issue"},
	} {
		x := starting("", "a")
		x.Start = &c
		if _, err := h.Exchange(t.Context(), x); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestARepeatedAnswerDoesNotAnswerTheNextQuestion(t *testing.T) {
	h, x := NewHost(store.Dir(t.TempDir())), starting("restart", "a")
	answers, heard := []string{"first\nsmuggled", "second"}, ""
	for {
		output, err := h.Exchange(t.Context(), x)
		if err == nil {
			output, err = h.Exchange(t.Context(), x) // The first reply is lost.
		}
		if err != nil {
			t.Fatal(err)
		}
		x.Seen, x.Answer = x.Seen+len(output.Pieces), nil
		for _, p := range output.Pieces {
			if heard += string(p.Data); p.Kind == remote.Question {
				x.Answer, answers = &answers[0], answers[1:]
			}
			if p.Kind != remote.Exit {
				continue
			}
			if heard != "first\nsecond\n" || p.Code != 3 {
				t.Errorf("it heard %q, and exited with %d", heard, p.Code)
			}
			x.Start, x.Role = nil, remote.Administer
			if _, err := h.Exchange(t.Context(), x); err == nil {
				t.Error("another role reads the output")
			}
			return
		}
	}
}

func TestCommandsAreBoundedAndEndWhenAbandoned(t *testing.T) {
	h := NewHost(store.Dir(t.TempDir()))
	for i := range maxRunning {
		if _, err := h.Exchange(t.Context(), starting("logs", string(rune('a'+i)))); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := h.Exchange(t.Context(), starting("logs", "z")); err == nil || !strings.Contains(err.Error(), "--node") {
		t.Errorf("one too many: %v", err)
	}
	h.mu.Lock()
	for _, s := range h.sessions {
		if s.mu.Lock(); s.size > 3*replySize {
			t.Errorf("a session holds %d bytes", s.size)
		}
		s.mu.Unlock()
		s.lonely.Reset(0)
	}
	h.mu.Unlock()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		left, _ := filepath.Glob(h.dir.Path("remote", "*"))
		if len(left) == 0 {
			return
		}
		if time.Since(began) > cleanUp/2 {
			t.Fatalf("%v still run", left)
		}
	}
}
