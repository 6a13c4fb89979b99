package cli

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"quorate.dev/quorate/internal/agent"
	"quorate.dev/quorate/internal/cluster"
)

func (a *app) agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent --name NAME --address HOST[:PORT]",
		Short: "Run this node's agent",
		Long: `Run the agent, which is idle until init, join, adopt or restore. Stopping it
leaves etcd running.

PORT is etcd's client port (2379). The peer port is PORT+1, etcd's metrics +2
(loopback), the agent's API +3, metrics for Prometheus +4, probes +5 (loopback).`,
		Example: "  quorate agent --name n1 --address 192.0.2.11",
		Args:    needs(),
	}
	var config agent.Config
	cmd.Flags().StringVar(&config.Name, "name", "", "this node's name")
	address := cmd.Flags().String("address", "", "where the other nodes reach this one")
	cmd.Flags().StringVar(&config.DataDir, "data-dir", "", "etcd's data directory (default: the last one given, or DIR/etcd)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if config.Name == "" || *address == "" {
			return misusef("the agent needs --name and --address")
		}
		if err := cluster.CheckName(config.Name); err != nil {
			return misusef("%s", err)
		}
		if config.Address, err = cluster.ParseAddress(*address); err != nil {
			return misusef("%s", err)
		}
		if config.DataDir != "" {
			if config.DataDir, err = filepath.Abs(config.DataDir); err != nil {
				return err
			}
		}
		config.Dir = a.ownDir()
		return agent.Run(cmd.Context(), config)
	}
	return cmd
}
