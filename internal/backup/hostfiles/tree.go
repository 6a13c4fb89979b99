package hostfiles

import (
	"archive/tar"
	"io"
	"io/fs"
	"path"
)

// maxLinks ends a search that goes round in circles.
const maxLinks = 40

// Tree is an archive in memory, by absolute path.
type Tree map[string]Entry

// Entry is a file, a directory or a symbolic link.
type Entry struct {
	Mode fs.FileMode
	// Link is relative to the entry's directory.
	Link string
	Data []byte
}

// ReadTree reads and checks a whole archive.
func ReadTree(r io.Reader, limit int64) (Tree, error) {
	t := Tree{}
	_, err := walk(r, limit, func(h *tar.Header, body io.Reader) error {
		data, err := io.ReadAll(body)
		t.add(h, data)
		return err
	})
	return t, err
}

func (t Tree) add(h *tar.Header, data []byte) {
	t[path.Join("/", h.Name)] = Entry{Mode: h.FileInfo().Mode() & (fs.ModeType | fs.ModePerm), Link: h.Linkname, Data: data}
}

// Resolve returns where a path leads, by the tree's links.
func (t Tree) Resolve(name string) string {
	name = path.Clean(name)
	for range maxLinks {
		link := name
		for t[link].Link == "" && link != path.Dir(link) {
			link = path.Dir(link)
		}
		if _, held := t[name]; t[link].Link == "" || held && link != name {
			break
		}
		name = path.Join(path.Dir(link), t[link].Link, name[len(link):])
	}
	return name
}

// File returns the regular file to which a path leads.
func (t Tree) File(name string) (Entry, bool) {
	e, held := t[t.Resolve(name)]
	return e, held && e.Mode.IsRegular()
}

// Needs is what it takes, besides etcd's data, to build a control plane anew.
type Needs struct {
	Paths []string
	// State changes when a key among them does. It derives from the keys, so it is never stored as it is.
	State [32]byte
}
