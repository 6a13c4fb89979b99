package service

import (
	"context"
	"fmt"
	"testing"

	"filippo.io/age"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/backup"
	"quorate.dev/quorate/internal/cluster"
	"quorate.dev/quorate/internal/etcd"
	"quorate.dev/quorate/test/harness"
	"quorate.dev/quorate/test/solo"
	"quorate.dev/quorate/test/stock"
)

func TestNewRecipientsGetASnapshotAtOnce(t *testing.T) {
	site := solo.New(t, stock.V37)
	m := site.Member("m1")
	site.Found([]*solo.Member{m})
	s := New(Node{
		Member: func(context.Context) (string, *etcd.Client, error) { return m.Name, m.Client, nil },
		Event:  func(string, string, bool) {},
	})
	defer s.Close()
	duty := Duty{
		Spec:  v1alpha1.Backup{Destination: site.Path("backups"), Schedule: "@every 24h"},
		Epoch: cluster.Epoch{Number: 1, Cluster: m.Await().Cluster},
	}
	in, err := duty.Open("")
	harness.Check(t, err)

	// In the clear, encrypted, and encrypted to another key.
	for want := 1; want <= 3; want++ {
		s.Assign(t.Context(), &duty)
		harness.Eventually(t, "there is one more backup, and none is due", func() error {
			status := s.Status()
			c, err := backup.List(t.Context(), in)
			if err == nil && (len(c.Backups) != want || status.Last == nil || !status.Next.After(status.Last.Time.Time) ||
				status.Last.Location != c.Backups[want-1].Location) {
				err = fmt.Errorf("there are %d, want %d; the status is %+v", len(c.Backups), want, status)
			}
			return err
		})
		identity, err := age.GenerateX25519Identity()
		harness.Check(t, err)
		duty.Spec.Recipients = []string{identity.Recipient().String()}
	}
}
