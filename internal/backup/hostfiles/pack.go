package hostfiles

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// maxLeftOut bounds what a manifest and the status say of the files that were left out.
const maxLeftOut = 10

var errFull = fmt.Errorf("the host files would exceed %d MiB or %d entries", MaxSize>>20, maxEntries)

// Packed is what went into an archive.
type Packed struct {
	Contents
	// Tree has no file's data.
	Tree Tree
	// LeftOut names the first few paths that could not be packed, each with its cause.
	LeftOut []string
}

// Pack writes the given files and directories under their absolute paths, less
// the first slash. It fails only if w does: what it cannot read, or has no room
// for, it reports as left out.
//
// A link to a file is stored as that file. Beneath a path, a link to a directory
// is stored if it leads beside or below itself. Other such links, sockets, devices
// and kubeadm's copies of etcd's data are passed over.
func Pack(w io.Writer, paths []string) (Packed, error) {
	p := packer{tar: tar.NewWriter(w), Packed: Packed{Tree: Tree{}}}
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			p.leaveOut(path, err)
			continue
		}
		if info.IsDir() {
			path += "/" // follows a link
		}
		if err := filepath.WalkDir(path, p.add); err != nil {
			return Packed{}, err
		}
	}
	if p.more > 0 {
		p.LeftOut = append(p.LeftOut, fmt.Sprintf("%d more", p.more))
	}
	return p.Packed, p.tar.Close()
}

type packer struct {
	Packed
	tar *tar.Writer
	// more counts what LeftOut has no room for.
	more int
}

func (p *packer) leaveOut(path string, cause error) {
	if pathErr, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = pathErr.Err
	}
	if len(p.LeftOut) < maxLeftOut {
		p.LeftOut = append(p.LeftOut, fmt.Sprintf("%s (%v)", filepath.Clean(path), cause))
	} else {
		p.more++
	}
}

func (p *packer) add(walked string, entry fs.DirEntry, err error) error {
	path := filepath.Clean(walked)
	if _, seen := p.Tree[path]; err == nil && (seen || path == "/") {
		return nil
	}
	if err == nil && entry.IsDir() && path == walked && isEtcdCopy(path) {
		return fs.SkipDir
	}
	var header *tar.Header
	var data []byte
	if err == nil {
		header, data, err = p.read(path, entry)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // not a dangling link, nor removed meanwhile
		p.leaveOut(path, err)
	}
	if header == nil {
		if entry != nil && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	}
	if p.Tree.add(header, nil); header.Typeflag == tar.TypeReg {
		p.Files++
		p.Bytes += header.Size
	}
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	_, err = p.tar.Write(data)
	return err
}

// isEtcdCopy recognises the copy of etcd's data that each `kubeadm upgrade` leaves behind.
func isEtcdCopy(dir string) bool {
	return filepath.Base(filepath.Dir(dir)) == "tmp" && strings.HasPrefix(filepath.Base(dir), "kubeadm-backup-etcd")
}

// read returns no header for what is passed over.
func (p *packer) read(path string, entry fs.DirEntry) (*tar.Header, []byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if len(p.Tree) >= maxEntries {
		return nil, nil, errFull
	}
	header := &tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case entry.IsDir():
		header.Typeflag = tar.TypeDir
		return header, nil, nil
	case info.IsDir():
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = localLink(path); header.Linkname == "" {
			return nil, nil, err
		}
		return header, nil, nil
	case !info.Mode().IsRegular():
		return nil, nil, nil
	case info.Size() > MaxSize-p.Bytes:
		return nil, nil, errFull
	}
	data, err := os.ReadFile(path)
	if err == nil && int64(len(data)) > MaxSize-p.Bytes { // it has grown
		err = errFull
	}
	if err != nil {
		return nil, nil, err
	}
	header.Typeflag, header.Size = tar.TypeReg, int64(len(data))
	return header, data, nil
}

// localLink returns a link's target as an archive may hold it, or else nothing.
func localLink(path string) (string, error) {
	target, err := os.Readlink(path)
	if err == nil && filepath.IsAbs(target) {
		target, err = filepath.Rel(filepath.Dir(path), target)
	}
	if err != nil || !filepath.IsLocal(target) {
		return "", err
	}
	return filepath.Clean(target), nil
}
