//go:build cluster

package lab

import (
	"fmt"
	"strings"

	"quorate.dev/quorate/api/v1alpha1"
)

// unmountableDestination names a directory that no kubelet can make.
func unmountableDestination(l lab) {
	const nowhere = "/etc/passwd/backups"
	l.ready()
	etcds := l.running("etcd")
	l.patch(`{"backup":{"destination":"` + nowhere + `","continuous":true}}`)
	l.eventRecorded("runs without " + nowhere)
	l.awaitResource("an agent says what it lacks", func(etcd *v1alpha1.Etcd) error {
		if said := fmt.Sprint(etcd.Status.Problems); !strings.Contains(said, "not mounted in the agent's pod") {
			return fmt.Errorf("the problems are %s", said)
		}
		return nil
	})
	l.patch(`{"backup":{"destination":"` + backups + `","continuous":null}}`)
	l.ready()
	if events := l.must(l.quorate(n1, "events")); strings.Contains(events, nowhere+"/snapshots") {
		l.Errorf("a backup went into a container:\n%s", events)
	}
	l.same("etcd's processes", etcds, l.running("etcd"))
}
