package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/internal/sys/pace"
)

// Watch uses inotify directly because fsnotify does not report closes, which is how
// a dead process's lock shows.
func (osDisk) Watch(ctx context.Context, dir string, changed func(path string), files ...string) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		poll(ctx, changed)
		return
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	defer context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(time.Now()) })()

	buffer := make([]byte, 4096)
	for watching := 0; ; {
		// Adding the watch again follows a directory that was removed and made anew.
		if id, err := unix.InotifyAddWatch(fd, dir, unix.IN_MOVED_TO|unix.IN_CLOSE_WRITE); err != nil || id != watching {
			watching = id
			changed("")
		}
		_ = events.SetReadDeadline(time.Now().Add(pace.System.UntilBeat(time.Second)))
		if ctx.Err() != nil {
			return
		}
		n, _ := events.Read(buffer)
		for rest := buffer[:n]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[unix.SizeofInotifyEvent-4:]))
			name := string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))
			if path := filepath.Join(dir, name); name == "" || slices.Contains(files, path) {
				changed(path)
			}
			rest = rest[end:]
		}
	}
}

// poll stands in for inotify on a machine that has run out of instances.
func poll(ctx context.Context, changed func(path string)) {
	for ctx.Err() == nil {
		changed("")
		time.Sleep(250 * time.Millisecond)
	}
}
