package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	"quorate.dev/quorate/internal/plan"
)

func (a *app) rollbackCommand() *cobra.Command {
	return a.changeCommand(&cobra.Command{
		Use:   "rollback [N]",
		Short: "Go back to an earlier revision's settings",
		Long: `Make a new revision with the etcd and the settings of revision N, or of the last
good revision before the present one, and roll it out. The keys in etcd are not
touched; restore does that.`,
		Example: `  quorate rollback
  quorate rollback 3 --dry-run`,
		Args:       cobra.MaximumNArgs(1),
		SuggestFor: []string{"undo", "revert"},
	}, func(args []string) (plan.Request, error) {
		req := plan.Request{Rollback: new(plan.Rollback)}
		if len(args) == 1 {
			var err error
			if req.Rollback.To, err = strconv.ParseInt(args[0], 10, 64); err != nil || req.Rollback.To < 1 {
				return req, misusef("%q is not a revision's number; `quorate history` lists them", args[0])
			}
		}
		return req, nil
	})
}
