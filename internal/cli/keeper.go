package cli

import (
	"os"

	"github.com/spf13/cobra"

	"quorate.dev/quorate/internal/agent"
	"quorate.dev/quorate/internal/keeper"
)

func (a *app) keeperCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "keeper",
		Short:  "Run etcd as the agent's orders say",
		Hidden: true,
		Args:   needs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			config := keeper.Config{Dir: a.ownDir(), AskAgents: agent.AskAgents(a.ownDir())}
			if os.Getpid() == 1 {
				config.Mirror = os.Stdout // In a pod, for kubectl logs.
			}
			return keeper.Run(cmd.Context(), config)
		},
	}
}
