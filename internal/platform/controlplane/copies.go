package controlplane

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/platform/kubeadm"
	"quorate.dev/quorate/internal/sys/foreign"
	"quorate.dev/quorate/internal/sys/pace"
)

// copiesPeriod is the time between two looks at what `kubeadm upgrade` has left.
const copiesPeriod = 15 * time.Second

// copies tends the copies of the data directory that each `kubeadm upgrade` leaves on the
// root disk for ever. The member's data in them is kubeadm's; the archives are ours.
type copies struct {
	kube    kubeadm.Dir
	dataDir string
	// judged has the copied archives that stay, so that none is read twice.
	judged map[string]bool
}

func (c *copies) keepTrimming(ctx context.Context) {
	for pace.Sleep(ctx, copiesPeriod) {
		// kubeadm may be writing a copy, or rolling back from one.
		if found := c.archives(); len(found) > 0 && len(foreign.Named("kubeadm")) == 0 {
			c.trim(found)
		}
	}
}

// archives returns the copied archives that have not been judged.
func (c *copies) archives() (found []string) {
	for _, dir := range c.kube.EtcdCopies() {
		copied, _ := datadir.OS.Archives(filepath.Join(dir, filepath.Base(c.dataDir))) // What cannot be listed stays.
		for _, archive := range copied {
			if !c.judged[archive] {
				found = append(found, archive)
			}
		}
	}
	return found
}

// trim deletes the copied archives of which the data directory still has every byte.
func (c *copies) trim(copied []string) {
	for _, archive := range copied {
		original := filepath.Join(c.dataDir, filepath.Base(filepath.Dir(archive)), filepath.Base(archive))
		err := checkCopy(archive, original)
		if err == nil {
			slog.Info("deleting kubeadm's copy of an archive", "copy", archive, "original", original)
			err = os.RemoveAll(archive)
		}
		if err != nil {
			slog.Info("kubeadm's copy of an archive stays", "copy", archive, "cause", err)
			c.judged[archive] = true
		}
	}
}

// checkCopy returns an error unless a tree holds only what another does. A copy
// that a full disk has cut short passes.
func checkCopy(copied, original string) error {
	return fs.WalkDir(os.DirFS(copied), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		from, to := filepath.Join(original, name), filepath.Join(copied, name)
		whole, err1 := os.Stat(from)
		part, err2 := os.Lstat(to)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		if !part.Mode().IsRegular() || !whole.Mode().IsRegular() || os.SameFile(whole, part) {
			return errors.New(name + " is not a copy")
		}
		want, err1 := hashOfStart(from, part.Size())
		got, err2 := hashOfStart(to, part.Size())
		if err = errors.Join(err1, err2); err == nil && !bytes.Equal(want, got) {
			err = errors.New(name + " differs from the original")
		}
		return err
	})
}

func hashOfStart(path string, size int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.CopyN(sum, f, size)
	return sum.Sum(nil), err
}
