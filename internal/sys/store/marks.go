package store

import (
	"errors"

	"quorate.dev/quorate/internal/core/cluster"
)

// Each of a node's marks is an empty file, which an older quorate passes over.
const (
	arbiterMark    = "arbiter"
	clusterAPIMark = "cluster-api"
)

// ReadMarks returns the marks that can be seen in a state directory.
func ReadMarks(files Files, dir Dir) cluster.Marks {
	return cluster.Marks{Arbiter: marked(files, dir.Path(arbiterMark)), ClusterAPI: marked(files, dir.Path(clusterAPIMark))}
}

// WriteMarks makes the marks in a state directory the given ones. It writes only what differs.
func WriteMarks(files Files, dir Dir, marks cluster.Marks) error {
	return errors.Join(setMark(files, dir.Path(arbiterMark), marks.Arbiter), setMark(files, dir.Path(clusterAPIMark), marks.ClusterAPI))
}

func marked(files Files, path string) bool {
	_, err := files.Stat(path)
	return err == nil
}

func setMark(files Files, path string, on bool) error {
	switch {
	case marked(files, path) == on:
		return nil
	case on:
		return files.WriteFile(path, nil, 0o600)
	}
	return files.Remove(path)
}
