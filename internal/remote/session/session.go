package session

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"quorate.dev/quorate/internal/remote"
	"quorate.dev/quorate/internal/sys/pace"
	"quorate.dev/quorate/internal/sys/store"
)

const (
	// replySize is roughly the most that one reply holds. A session holds two, and then its command waits.
	replySize = 1 << 20
	// pieceOverhead counts against that for each piece.
	pieceOverhead = 64
	// longPoll is how long an exchange waits for output.
	longPoll = 3 * time.Second
	// cleanUp is how long an abandoned command has before it is killed.
	cleanUp = 30 * time.Second
)

// session is one command, and the output that has not been acknowledged.
type session struct {
	process *os.Process
	answers io.Writer
	// abandon interrupts the command, and drops its further output.
	abandon context.CancelFunc
	// lonely runs out when nobody asks for the output.
	lonely  *time.Timer
	ended   atomic.Bool
	changed pace.Signal

	mu sync.Mutex
	// pieces follow the first seen, and take up size.
	pieces     []remote.Piece
	seen, size int
	// asking is set from a question until its answer.
	asking, interrupted bool
}

// start runs the command with a directory for its temporary files, which lasts as long as it does.
func start(dir store.Dir, scratch string, c *remote.Command) (*session, error) {
	text, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	ctx, abandon := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, "/proc/self/exe", "remote", "--dir="+string(dir), string(text))
	cmd.Args[0], cmd.Env = "quorate", append(os.Environ(), "TMPDIR="+scratch)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, cleanUp
	var crash bytes.Buffer
	cmd.Stderr = &crash
	answers, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err = errors.Join(inErr, outErr, os.MkdirAll(scratch, 0o700)); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		abandon()
		return nil, errors.Join(err, os.RemoveAll(scratch))
	}
	s := &session{process: cmd.Process, answers: answers, abandon: abandon}
	go func() {
		for pieces := gob.NewDecoder(output); ; {
			var p remote.Piece
			if pieces.Decode(&p) != nil {
				break
			}
			s.add(ctx, p)
		}
		_ = output.Close() // A command that wrote nonsense must not wait for a reader.
		ending := cmd.Wait()
		if err := os.RemoveAll(scratch); err != nil {
			slog.Warn("cannot remove a command's files", "error", err)
		}
		s.ended.Store(true)
		code := cmd.ProcessState.ExitCode()
		if crash.Len() > 0 {
			slog.Warn("a command for a workstation complained", "verb", c.Verb, "stderr", crash.String())
		}
		if code < 0 {
			code = 1
			s.add(ctx, remote.Piece{Kind: remote.Stderr, Data: fmt.Appendf(nil, "quorate: the command was ended on its node: %v\n", ending)})
		}
		s.add(ctx, remote.Piece{Kind: remote.Exit, Code: code})
	}()
	return s, nil
}

func weight(p remote.Piece) int { return len(p.Data) + pieceOverhead }

// add waits until there is room for a piece.
func (s *session) add(ctx context.Context, p remote.Piece) {
	for ctx.Err() == nil {
		changed := s.changed.Next()
		s.mu.Lock()
		room := s.size < 2*replySize
		if room {
			s.pieces, s.size, s.asking = append(s.pieces, p), s.size+weight(p), p.Kind == remote.Question
		}
		s.mu.Unlock()
		if room {
			s.changed.Notify()
			return
		}
		pace.Await(ctx, changed, time.Minute)
	}
}

func (s *session) exchange(ctx context.Context, x remote.Exchange) (remote.Output, error) {
	if err := s.hear(x); err != nil {
		return remote.Output{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, longPoll)
	defer cancel()
	for {
		changed := s.changed.Next()
		if pieces := s.after(x.Seen); len(pieces) > 0 || ctx.Err() != nil {
			return remote.Output{Pieces: pieces}, nil
		}
		pace.Await(ctx, changed, longPoll)
	}
}

// hear takes what the workstation says. Saying it twice does no more.
func (s *session) hear(x remote.Exchange) error {
	defer s.changed.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	arrived := x.Seen - s.seen
	if arrived < 0 || arrived > len(s.pieces) {
		return fmt.Errorf("the command's output is at piece %d, not %d", s.seen, x.Seen)
	}
	for _, p := range s.pieces[:arrived] {
		s.size -= weight(p)
	}
	s.pieces, s.seen = slices.Delete(s.pieces, 0, arrived), x.Seen
	// Either fails only if the command has ended, which its output shows.
	if x.Interrupt && !s.interrupted {
		s.interrupted = true
		_ = s.process.Signal(os.Interrupt)
	}
	if x.Answer != nil && s.asking && len(s.pieces) == 0 {
		s.asking = false
		line, _, _ := strings.Cut(*x.Answer, "\n")
		_, _ = fmt.Fprintf(s.answers, "%.256s\n", line) // So short, it cannot fill the pipe.
	}
	return nil
}

// after returns a reply's worth of pieces, or none to a request that a later one has overtaken.
func (s *session) after(seen int) (pieces []remote.Piece) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, size := 0, 0; seen == s.seen && i < len(s.pieces) && size < replySize; i++ {
		pieces, size = append(pieces, s.pieces[i]), size+weight(s.pieces[i])
	}
	return pieces
}
