package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"quorate.dev/quorate/internal/backup/dbfile"
	"quorate.dev/quorate/internal/backup/dest"
	"quorate.dev/quorate/internal/cluster"
)

// Request names something to restore.
type Request struct {
	// From is one backup, a destination, a snapshot file, OpenShift's directory
	// or a member's data directory.
	From       dest.Location
	Access     dest.Access
	Identities []age.Identity
	// At most one of these is set. With neither, one backup is restored as it
	// is, and a destination as far as it goes.
	ToTime     time.Time
	ToRevision int64
	// Epoch, if known, prefers this cluster's backups in a shared destination.
	Epoch cluster.Epoch
}

func (r Request) hasTarget() bool { return !r.ToTime.IsZero() || r.ToRevision != 0 }

// Source is something that a database can be made from. It is never changed.
type Source interface {
	// Fetch writes a checked database to a new file, after checking that there
	// is room for it and for spare bytes more. On failure no file is left.
	Fetch(ctx context.Context, db string, spare int64) (Fetched, error)
	// HostFiles hands the archive of host files to use, with the most that it may
	// hold. It returns ErrNoHostFiles if there is none.
	HostFiles(ctx context.Context, use func(archive io.Reader, limit int64) error) error
}

// ErrNoHostFiles means that a source holds only etcd's data.
var ErrNoHostFiles = errors.New("it holds no host files")

// Fetched describes the database that a source gave.
type Fetched struct {
	dbfile.Info
	// Location is the backup or file that it began from.
	Location string
	// Epoch is unknown, and Time zero, for a snapshot that quorate did not take.
	Epoch cluster.Epoch
	Time  time.Time
	// Highest is the highest revision that the source knows the cluster to have had.
	Highest  int64
	Warnings []string
}

// ErrTooRecent marks a target that lies after the newest window.
var ErrTooRecent = errors.New("outside every window")

// Find works out what a request names, reading only listings and manifests.
func Find(ctx context.Context, r Request) (Source, error) {
	if name := path.Base(r.From.Path); name == manifestName || strings.HasPrefix(name, "snapshot.db.zst") {
		r.From = r.From.Join("..")
	}
	if !r.From.IsS3() {
		if file, err := findForeign(r); file != nil || err != nil {
			return file, err
		}
	}
	d, err := dest.Open(r.From, r.Access)
	if err != nil {
		return nil, err
	}
	b, err := readBackup(ctx, d, ".")
	switch {
	case errors.Is(err, dest.ErrNotFound):
		return findInDestination(ctx, d, r)
	case err != nil:
		return nil, err
	case !r.hasTarget():
		return &stored{from: d, base: b, request: r}, nil
	}
	// The changes lie beside the folder of snapshots.
	if d, err = dest.Open(r.From.Join("../.."), r.Access); err != nil {
		return nil, err
	}
	c, err := List(ctx, d)
	if err != nil {
		return nil, err
	}
	b.folder = path.Join(path.Base(path.Dir(r.From.Path)), path.Base(r.From.Path))
	s, err := c.reaching(d, []Backup{b}, r)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func findInDestination(ctx context.Context, d dest.Destination, r Request) (Source, error) {
	c, err := List(ctx, d)
	switch {
	case err != nil:
		return nil, err
	case len(c.Backups) == 0 && len(c.Damaged) > 0:
		return nil, errors.New(c.Damaged[len(c.Damaged)-1].Problem)
	case len(c.Backups) == 0:
		return nil, fmt.Errorf("%s holds no complete backup", r.From)
	}
	candidates := c.of(r.Epoch)
	if len(candidates) == 0 {
		candidates = c.of(c.Backups[len(c.Backups)-1].Epoch)
	}
	slices.SortFunc(candidates, byProgress)
	var s *stored
	if r.hasTarget() {
		s, err = c.reaching(d, candidates, r)
	} else {
		s, err = c.furthest(d, candidates[len(candidates)-1], r)
	}
	if err != nil {
		return nil, err
	}
	s.warnings = c.passedOver(candidates)
	return s, nil
}

// furthest returns a backup with all the changes after it. It refuses if a later
// state is known to have been stored: falling back would lose data unasked.
func (c *Catalog) furthest(d dest.Destination, base Backup, r Request) (*stored, error) {
	chain, end := c.chain(&base)
	if c.gapAfter(&base) {
		return nil, fmt.Errorf("the changes in %s have a gap after revision %d, which no restore crosses; %s", r.From, end.Revision, c.choices(&base))
	}
	for _, damage := range slices.Backward(c.Damaged) {
		if began(damage.Location).After(end.Time) {
			return nil, fmt.Errorf("%s; %s", damage.Problem, c.choices(&base))
		}
	}
	return &stored{from: d, base: base, chain: chain, end: end, request: r}, nil
}

// gapAfter reports whether changes were stored beyond those that a backup reaches.
func (c *Catalog) gapAfter(b *Backup) bool {
	reach := max(c.Reach(b).Revision, b.RevisionAtMost)
	return c.heads[b.Epoch.Cluster].Revision > reach ||
		slices.ContainsFunc(c.segments[b.Epoch.Cluster], func(s segment) bool { return s.first > reach+1 })
}

// passedOver warns of other clusters' backups. They may be the ones that are
// wanted, as when a cluster was founded anew on its predecessor's destination.
func (c *Catalog) passedOver(candidates []Backup) []string {
	for _, b := range slices.Backward(c.Backups) {
		if !slices.ContainsFunc(candidates, func(own Backup) bool { return own.folder == b.folder }) {
			return []string{fmt.Sprintf("the destination also holds backups of cluster %s, which were passed over; to use those, name one, such as %s", b.Epoch.Cluster, b.Location)}
		}
	}
	return nil
}

// reaching returns the last of the candidates whose window holds the target.
func (c *Catalog) reaching(d dest.Destination, candidates []Backup, r Request) (*stored, error) {
	var before *Backup // the last that begins before the target
	for i, b := range slices.Backward(candidates) {
		w, ok := c.window(&b)
		begun, ended := w.From.Revision <= r.ToRevision, w.To.Revision < r.ToRevision
		if r.ToRevision == 0 {
			begun, ended = !b.Stale && !w.From.Time.After(r.ToTime), w.To.Time.Before(r.ToTime)
		}
		if ok && begun && !ended {
			chain, end := c.chain(&b)
			return &stored{from: d, base: b, chain: chain, end: end, request: r}, nil
		}
		if begun && before == nil {
			before = &candidates[i]
		}
	}
	target := fmt.Sprintf("revision %d", r.ToRevision)
	if r.ToRevision == 0 {
		target = r.ToTime.UTC().Format(time.RFC3339Nano)
	}
	if before == nil {
		return nil, fmt.Errorf("%s is outside every window: the oldest backup is later; %s", target, c.choices(nil))
	}
	if c.gapAfter(before) {
		return nil, fmt.Errorf("%s is outside every window: the changes have a gap after revision %d, which no restore crosses; %s",
			target, c.Reach(before).Revision, c.choices(before))
	}
	return nil, fmt.Errorf("%s is %w; %s", target, ErrTooRecent, c.choices(before))
}

// choices says what can be restored instead.
func (c *Catalog) choices(near *Backup) string {
	if near == nil {
		return "`quorate backup list` shows what can be restored"
	}
	if w, ok := c.window(near); ok && w.From != w.To {
		return fmt.Sprintf("the nearest earlier point is --to-revision %d, of %s", w.To.Revision, w.To.Time.Format(time.RFC3339))
	}
	return "the nearest earlier point is the backup " + near.Location
}

func statSource(name string) (fs.FileInfo, error) {
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist", name)
	}
	return info, err
}
