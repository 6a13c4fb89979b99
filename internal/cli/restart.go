package cli

import (
	"github.com/spf13/cobra"

	"quorate.dev/quorate/internal/plan"
)

func (a *app) restartCommand() *cobra.Command {
	return a.changeCommand(&cobra.Command{
		Use:   "restart",
		Short: "Restart every member in turn",
		Long: `Restart every member, one at a time: the unhealthy first, and the leader last,
after it has handed over. A restart that would cost the quorum waits.`,
		Example: `  quorate restart
  quorate restart --dry-run`,
		Args: needs(),
	}, func([]string) (plan.Request, error) { return plan.Request{Restart: true}, nil })
}
