package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"quorate.dev/quorate/internal/backup/dest"
	"quorate.dev/quorate/internal/cluster"
)

// Point is the state of the store at a time.
type Point struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
}

// Window is a span in which every revision and every time can be restored.
type Window struct {
	Cluster cluster.ID `json:"cluster"`
	From    Point      `json:"from"`
	To      Point      `json:"to"`
}

// Damage is a backup that cannot be used.
type Damage struct {
	Location string `json:"location"`
	Problem  string `json:"problem"`
}

// Catalog is what a destination holds.
type Catalog struct {
	// Backups are complete, oldest first.
	Backups []Backup `json:"backups"`
	Windows []Window `json:"windows"`
	Damaged []Damage `json:"damaged,omitempty"`

	segments map[cluster.ID][]segment // by first revision
	heads    map[cluster.ID]Point
	// unfinished are the objects of backups that have no manifest.
	unfinished []dest.Object
}

// List reads a destination's catalog. It needs no identity.
func List(ctx context.Context, d dest.Destination) (*Catalog, error) {
	c := &Catalog{Backups: []Backup{}, Windows: []Window{}, segments: map[cluster.ID][]segment{}, heads: map[cluster.ID]Point{}}
	if err := c.readBackups(ctx, d, dest.Snapshots); err != nil {
		return nil, err
	}
	// A head vouches for the segments before it, so it is read first.
	for _, b := range c.Backups {
		id := b.Epoch.Cluster
		if _, read := c.heads[id]; read {
			continue
		}
		head, err := getDocument[Point](ctx, d, headName(id))
		if err != nil && !errors.Is(err, dest.ErrNotFound) && !isUnreadable(err) {
			return nil, err
		}
		c.heads[id] = head
	}
	objects, err := d.List(ctx, changesFolder)
	if err != nil {
		return nil, err
	}
	for _, o := range objects {
		if s, ok := parseSegmentName(o.Name); ok {
			s.size = o.Size
			c.segments[s.cluster] = append(c.segments[s.cluster], s)
		}
	}
	c.findWindows()
	return c, nil
}

// Describe is List for a location that may also be one backup.
func Describe(ctx context.Context, d dest.Destination) (*Catalog, error) {
	if _, err := readBackup(ctx, d, "."); errors.Is(err, dest.ErrNotFound) {
		return List(ctx, d)
	} else if err != nil && !isUnreadable(err) {
		return nil, err
	}
	c := &Catalog{Backups: []Backup{}, Windows: []Window{}}
	return c, c.readBackups(ctx, d, ".")
}

func (c *Catalog) readBackups(ctx context.Context, d dest.Destination, beneath string) error {
	objects, err := d.List(ctx, beneath)
	if err != nil {
		return err
	}
	sizes, folders := map[string]int64{}, map[string][]dest.Object{}
	for _, o := range objects {
		sizes[o.Name] = o.Size
		folders[path.Dir(o.Name)] = append(folders[path.Dir(o.Name)], o)
	}
	names := slices.Sorted(maps.Keys(folders))
	backups, errs := make([]Backup, len(names)), make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(8)
	for i, folder := range names {
		if _, complete := sizes[path.Join(folder, manifestName)]; !complete {
			c.unfinished = append(c.unfinished, folders[folder]...)
			errs[i] = dest.ErrNotFound
			continue
		}
		group.Go(func() error {
			backups[i], errs[i] = readBackup(ctx, d, folder)
			return nil
		})
	}
	_ = group.Wait()
	for i, b := range backups {
		switch err := errs[i]; {
		case errors.Is(err, dest.ErrNotFound):
		case isUnreadable(err):
			c.Damaged = append(c.Damaged, Damage{b.Location, err.Error()})
		case err != nil:
			return err
		case sizes[b.snapshotName()] != b.Snapshot.Size:
			c.Damaged = append(c.Damaged, Damage{b.Location, fmt.Sprintf("the snapshot of %s is truncated or altered: it has %d bytes, not %d",
				b.Location, sizes[b.snapshotName()], b.Snapshot.Size)})
		case b.Files != nil && sizes[b.filesName()] != b.Files.Size:
			c.Damaged = append(c.Damaged, Damage{b.Location, fmt.Sprintf("the host files of %s are truncated or altered", b.Location)})
		default:
			c.Backups = append(c.Backups, b)
		}
	}
	slices.SortStableFunc(c.Backups, func(a, b Backup) int { return a.Time.Compare(b.Time) })
	return nil
}

// chain returns the segments that follow a backup without a gap, and the point
// that they reach.
func (c *Catalog) chain(b *Backup) ([]segment, Point) {
	var chain []segment
	end := Point{b.Revision, b.Time}
	for _, s := range c.segments[b.Epoch.Cluster] {
		if s.first > end.Revision+1 {
			break
		}
		if s.last > end.Revision {
			chain, end.Revision = append(chain, s), s.last
		}
		if s.last == end.Revision && s.until.After(end.Time) {
			end.Time = s.until
		}
	}
	if head := c.heads[b.Epoch.Cluster]; head.Revision == end.Revision && head.Time.After(end.Time) {
		end.Time = head.Time
	}
	return chain, end
}

// window returns the span that a backup begins. A snapshot whose revision is not
// known exactly begins none until the changes have passed it.
func (c *Catalog) window(b *Backup) (Window, bool) {
	_, end := c.chain(b)
	return Window{b.Epoch.Cluster, Point{b.RevisionAtMost, b.Time}, end}, end.Revision >= b.RevisionAtMost
}

func (c *Catalog) findWindows() {
	for i := range c.Backups {
		w, ok := c.window(&c.Backups[i])
		// A member without a quorum says nothing of the cluster's state at that time.
		if !ok || c.Backups[i].Stale || w.From == w.To {
			continue
		}
		j := slices.IndexFunc(c.Windows, func(v Window) bool { return v.Cluster == w.Cluster && v.To.Revision == w.To.Revision })
		if j < 0 {
			c.Windows = append(c.Windows, w)
		} else if w.To.Time.After(c.Windows[j].To.Time) {
			c.Windows[j].To = w.To
		}
	}
}

// Newest returns the newest backup of the given cluster that had a quorum, or nil.
// One that a wrong clock dated after now would put the schedule off, and does not count.
func (c *Catalog) Newest(id cluster.ID, now time.Time) *Backup {
	for i, b := range slices.Backward(c.Backups) {
		if b.Epoch.Cluster == id && !b.Stale && !b.Time.After(now) {
			return &c.Backups[i]
		}
	}
	return nil
}

// Reach returns the newest point that can be restored from a backup.
func (c *Catalog) Reach(b *Backup) Point {
	_, end := c.chain(b)
	return end
}

// of returns the backups of an epoch and its ancestors, oldest first.
func (c *Catalog) of(e cluster.Epoch) []Backup {
	return slices.DeleteFunc(slices.Clone(c.Backups), func(b Backup) bool { return !descends(e, b.Epoch.Cluster) })
}

func descends(e cluster.Epoch, from cluster.ID) bool { return e.Cluster == from || e.Succeeds(from) }

// byProgress orders backups by how much history they hold.
func byProgress(a, b Backup) int {
	return cmp.Or(cmp.Compare(a.Epoch.Number, b.Epoch.Number), cmp.Compare(a.Revision, b.Revision), a.Time.Compare(b.Time))
}
