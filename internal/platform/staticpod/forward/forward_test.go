package forward

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func echoes(conn net.Conn) bool {
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	_, _ = conn.Write([]byte("x"))
	_, err := io.ReadFull(conn, make([]byte, 1))
	return err == nil
}

func TestStandsInUntilTheMemberIsBack(t *testing.T) {
	member, dead, peer := listen(t, "127.0.0.1:0"), listen(t, "127.0.0.1:0"), listen(t, "127.0.0.1:0")
	_ = dead.Close()
	go func() {
		if conn, err := peer.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()
	local := member.Addr().String()
	f := New(local, func() []string { return []string{dead.Addr().String(), peer.Addr().String()} })
	defer f.Close()
	if f.Listen() == nil {
		t.Fatal("took the port from a running member")
	}

	_ = member.Close()
	if err := f.Listen(); err != nil {
		t.Fatal(err)
	}
	client, err := net.Dial("tcp", local)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if !echoes(client) {
		t.Fatal("did not reach the live peer")
	}

	f.Yield()
	listen(t, local)
	if !echoes(client) {
		t.Fatal("dropped a client while the member was starting")
	}
	f.Close()
	if echoes(client) {
		t.Fatal("kept a client from the member that is back")
	}
}

// The clients that are sent back first keep the machine busy, so the others' replies are slow.
func TestASlowReplyIsNotCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, near := net.Pipe()
		far, member := net.Pipe()
		ctx, hangUp := context.WithCancel(t.Context())
		go new(Forwarder).splice(ctx, near, far)
		go func() {
			call := make([]byte, 1)
			_, _ = member.Read(call)
			hangUp()
			time.Sleep(10 * lull)
			_, _ = member.Write(call)
		}()
		if !echoes(client) {
			t.Error("cut off a call in flight")
		}
		replied := time.Now()
		if _, _ = io.ReadAll(client); time.Since(replied) > 2*lull {
			t.Errorf("kept the client for %s after its reply", time.Since(replied))
		}
	})
}

func TestClientsAreSentBackOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients = 60
		var f Forwarder
		ctx, hangUp := context.WithCancel(t.Context())
		ended := make(chan time.Time)
		for range clients {
			_, near := net.Pipe()
			far, _ := net.Pipe()
			go func() {
				f.splice(ctx, near, far)
				ended <- time.Now()
			}()
		}
		hangUp()
		last := <-ended
		for i := 1; i < clients; i++ {
			now := <-ended
			if apart := now.Sub(last); apart < gap || apart > 2*gap {
				t.Errorf("client %d was sent back %s after the one before", i, apart)
			}
			last = now
		}
	})
}
