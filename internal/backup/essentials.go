package backup

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"

	"filippo.io/age"

	"quorate.dev/quorate/internal/backup/dest"
	"quorate.dev/quorate/internal/backup/hostfiles"
	"quorate.dev/quorate/internal/sys/store"
)

// Essentials says how a backup stands with the files that its control plane needed.
type Essentials struct {
	// Mark stands for their keys and for what was included, and gives neither away.
	Mark string `json:"mark"`
	// Missing lists those that it does not hold.
	Missing []string `json:"missing,omitempty"`
}

func (l Life) markOf(include []string, needs hostfiles.Needs) string {
	mac := hmac.New(sha256.New, l.Secrets.Key)
	fmt.Fprintf(mac, "quorate backup essentials %q %q %x", include, needs.Paths, needs.State)
	// An agent's pod sees a newly included path only after it has been replaced.
	for _, path := range include {
		fmt.Fprintln(mac, store.Exists(store.OS, path))
	}
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// addHostFiles stores what it can. The snapshot is worth having without the rest.
func (b *Backup) addHostFiles(ctx context.Context, d dest.Destination, o Order, recipients []age.Recipient) error {
	var packed hostfiles.Packed
	blob, err := putBlob(ctx, d, b.filesName(), 1<<20, recipients, func(w io.Writer) (err error) {
		packed, err = hostfiles.Pack(w, o.Include)
		return err
	})
	if err == nil {
		b.Files = &HostFiles{blob, packed.Contents}
	} else {
		packed = hostfiles.Packed{LeftOut: []string{fmt.Sprintf("every host file (%.300s)", err)}}
		_ = d.Delete(ctx, b.filesName()) // nothing refers to what is left
	}
	if b.LeftOut = packed.LeftOut; len(o.Needs.Paths) > 0 {
		b.Essentials = &Essentials{Mark: o.Life.markOf(o.Include, o.Needs)}
		for _, path := range o.Needs.Paths {
			if _, held := packed.Tree.File(path); !held {
				b.Essentials.Missing = append(b.Essentials.Missing, path)
			}
		}
	}
	return ctx.Err()
}

// JudgeHostFiles returns the needed files that a backup, which may be nil, is known
// to lack, and whether one taken now would hold other keys or files.
func JudgeHostFiles(b *Backup, l Life, include []string, needs hostfiles.Needs) (lacks []string, outdated bool) {
	if b == nil || len(needs.Paths) == 0 {
		return needs.Paths, false
	}
	current := b.Essentials != nil && b.Essentials.Mark == l.markOf(include, needs)
	switch {
	case len(include) == 0:
		// What an older backup holds is about to expire.
		return needs.Paths, false
	case b.Essentials != nil:
		return b.Essentials.Missing, !current
	case b.Files == nil:
		return needs.Paths, true
	}
	return nil, true
}

// lastWithHostFiles returns the folder of the newest backup that has all its host
// files, if every later one has failed to store some.
func lastWithHostFiles(backups []Backup) string {
	for _, b := range slices.Backward(backups) {
		switch {
		case len(b.LeftOut) > 0, b.Essentials != nil && len(b.Essentials.Missing) > 0:
		case b.Files == nil:
			return ""
		default:
			return b.folder
		}
	}
	return ""
}
