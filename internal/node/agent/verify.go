package agent

import (
	"context"
	"errors"
	"log/slog"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/backup"
	"quorate.dev/quorate/internal/rpc"
)

// verifyBackup drills the newest backup now.
func (t *backups) verifyBackup(ctx context.Context, _ none) (v1alpha1.BackupResult, error) {
	duty := t.backupDuty(t.replica.Get().Record)
	switch spec := duty.Spec; {
	case spec.Destination == "":
		return v1alpha1.BackupResult{}, errors.New("there is no backup to verify, because spec.backup.destination is not set")
	case len(spec.Recipients) > 0 && spec.Drill.IdentityFile == "":
		return v1alpha1.BackupResult{}, errors.New("the backups are encrypted, and this node has no key; set spec.backup.drill.identityFile, or run `quorate backup verify --identity FILE`")
	}
	result, failure := t.service.Drill(ctx, duty)
	// A wrong key or a full disk says nothing of the backup.
	if failure == nil || backup.Damaged(failure) {
		drill := rpc.Drill{Result: result}
		if failure != nil {
			drill.Error = failure.Error()
		}
		if _, err := t.logDrill(ctx, drill); err != nil {
			slog.Warn("status will not show this drill", "error", err)
		}
	}
	return result, failure
}
