// Package hostfiles packs a host's files into a tar stream, and unpacks one
// without trusting it.
package hostfiles

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// MaxSize is the most that an archive may hold. It is for keys and
// configuration, not for data.
const MaxSize = 256 << 20

const maxEntries = 100_000

// Contents counts the regular files of an archive.
type Contents struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Check reads a whole archive, and returns an error unless all of it stays in
// its folder and within limit bytes.
func Check(r io.Reader, limit int64) (Contents, error) {
	return walk(r, limit, func(*tar.Header, io.Reader) error { return nil })
}

// Unpack writes an archive that has been checked beneath dir. A file that is
// already there and differs is kept beside the new one, under a hidden name.
func Unpack(r io.Reader, limit int64, dir string) (Contents, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return Contents{}, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return Contents{}, err
	}
	defer root.Close()
	return walk(r, limit, func(h *tar.Header, body io.Reader) error {
		mode := fs.FileMode(h.Mode).Perm()
		if h.Typeflag == tar.TypeDir {
			return root.MkdirAll(h.Name, mode|0o700)
		}
		if err := root.MkdirAll(filepath.Dir(h.Name), 0o755); err != nil {
			return err
		}
		if h.Typeflag == tar.TypeSymlink {
			if target, err := root.Readlink(h.Name); err == nil && target == h.Linkname {
				return nil
			}
			return errors.Join(setAside(root, h.Name), root.Symlink(h.Linkname, h.Name))
		}
		return replace(root, h.Name, body, mode)
	})
}

func replace(root *os.Root, name string, body io.Reader, mode fs.FileMode) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	if old, err := root.ReadFile(name); err == nil && string(old) == string(data) {
		return nil
	}
	// Hidden names keep the kubelet from reading half a manifest, or an old one.
	temp := hidden(name, "partial")
	_ = root.Remove(temp)
	f, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := setAside(root, name); err != nil {
		return err
	}
	return root.Rename(temp, name)
}

func setAside(root *os.Root, name string) error {
	for n := 1; ; n++ {
		aside := hidden(name, fmt.Sprintf("before-restore-%d", n))
		if _, err := root.Lstat(aside); err == nil {
			continue
		}
		if err := root.Rename(name, aside); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
}

func hidden(name, suffix string) string {
	return filepath.Join(filepath.Dir(name), "."+filepath.Base(name)+"."+suffix)
}

func walk(r io.Reader, limit int64, visit func(*tar.Header, io.Reader) error) (Contents, error) {
	var c Contents
	limit = min(limit, MaxSize)
	archive := tar.NewReader(r)
	for range maxEntries + 1 {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// Reading on reaches the checksums of the layers beneath. tar pads to 10 KiB.
			_, err := io.Copy(io.Discard, io.LimitReader(r, 1<<20))
			return c, err
		}
		if err != nil {
			return c, fmt.Errorf("the archive of host files is damaged: %w", err)
		}
		switch {
		case h.Typeflag == tar.TypeXGlobalHeader:
			continue
		case !filepath.IsLocal(h.Name),
			h.Typeflag == tar.TypeSymlink && !filepath.IsLocal(h.Linkname):
			return c, fmt.Errorf("the archive's entry %q points outside its folder", h.Name)
		case h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeDir && h.Typeflag != tar.TypeSymlink:
			return c, fmt.Errorf("the archive's entry %q is not a file, a directory or a symbolic link", h.Name)
		case h.Typeflag == tar.TypeReg && h.Size > limit-c.Bytes:
			return c, fmt.Errorf("the archive's entry %q unpacks beyond the stated size of %d bytes", h.Name, limit)
		case h.Typeflag == tar.TypeReg:
			c.Files++
			c.Bytes += h.Size
		}
		h.Name = filepath.Clean(h.Name)
		if err := visit(h, archive); err != nil {
			return c, fmt.Errorf("cannot unpack %q: %w", h.Name, err)
		}
	}
	return c, fmt.Errorf("the archive has more than %d entries", maxEntries)
}
