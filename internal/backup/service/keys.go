package service

import (
	"context"
	"slices"
	"time"

	"quorate.dev/quorate/internal/backup/hostfiles"
	"quorate.dev/quorate/internal/sys/pace"
)

// keysPeriod is the time between two looks at the control plane's files.
const keysPeriod = 10 * time.Second

func (s *Service) needs() hostfiles.Needs {
	if s.node.Needs == nil {
		return hostfiles.Needs{}
	}
	return s.node.Needs()
}

// keepWatchingKeys has a snapshot follow a change of keys. What Kubernetes encrypts
// with a new one is in the stored changes at once, and unreadable without it.
func (s *shift) keepWatchingKeys(ctx context.Context) {
	for known := s.needs(); pace.Sleep(ctx, keysPeriod); {
		now := s.needs()
		if now.State == known.State && slices.Equal(now.Paths, known.Paths) {
			continue
		}
		if _, err := s.look(ctx); err == nil {
			known = now
			s.wakeSchedule()
		}
	}
}
