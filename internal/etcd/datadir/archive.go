package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/store"
)

// KeptArchives is how many archives a data directory keeps.
const KeptArchives = 3

var (
	archiveName = regexp.MustCompile(`^(\d{6})-\d{8}T\d{6}Z-`)
	notInName   = regexp.MustCompile(`[^a-z0-9]+`)
)

// archiveRoot lies inside the data directory, which may be a mount point.
func archiveRoot(path string) string { return filepath.Join(path, "archive") }

// Archives returns the archives, oldest first. Each is a data directory.
func Archives(path string) ([]string, error) {
	entries, err := readDir(archiveRoot(path))
	var found []string
	for _, e := range entries {
		dir := filepath.Join(archiveRoot(path), e.Name())
		if _, err := os.Lstat(Member(dir)); err == nil && archiveName.MatchString(e.Name()) {
			found = append(found, dir)
		}
	}
	return found, err
}

// Archive moves the data aside with one rename, and returns where to: nowhere if
// there was none. A word or two of why go into the name. The oldest archives
// beyond KeptArchives are deleted.
func Archive(path, why string) (where string, err error) {
	if Inspect(path).Kind == cluster.NoData {
		return "", Sweep(path)
	}
	if InUse(path) {
		return "", fmt.Errorf("cannot archive %s: an etcd is using it", path)
	}
	older, err := Archives(path)
	if err != nil {
		return "", err
	}
	// Numbers order the archives, because clocks step back.
	number := 0
	if len(older) > 0 {
		number, _ = strconv.Atoi(archiveName.FindStringSubmatch(filepath.Base(older[len(older)-1]))[1])
	}
	label := strings.Trim(notInName.ReplaceAllString(strings.ToLower(why), "-"), "-")
	where = filepath.Join(archiveRoot(path), fmt.Sprintf("%06d-%s-%.40s", number+1, time.Now().UTC().Format("20060102T150405Z"), label))
	if err := os.MkdirAll(where, 0o700); err != nil {
		return "", err
	}
	if err := os.Rename(Member(path), Member(where)); err != nil {
		return "", errors.Join(err, os.Remove(where))
	}
	for _, dir := range []string{where, archiveRoot(path), path} {
		if err := store.SyncDir(dir); err != nil {
			return "", err
		}
	}
	for _, old := range older[:max(0, len(older)+1-KeptArchives)] {
		_ = os.RemoveAll(old) // What stays is tried again next time.
	}
	return where, nil
}

// Sweep removes the unused database that a failed first start leaves, which names
// the members of that moment. Archiving it would push real data out of the
// archives. Sweep leaves a directory that holds data alone.
func Sweep(path string) error {
	if Inspect(path).Kind != cluster.NoData || InUse(path) {
		return nil
	}
	return store.Remove(Database(path))
}
