package cli

import (
	"cmp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/rpc"
	"quorate.dev/quorate/internal/sys/store"
)

func (a *app) eventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List who did what, and why",
		Long: `List the events of every node that answers, oldest first. With no agent, list
those on this node's disk, and exit 1.`,
		Example: `  quorate events --since 1h
  quorate events -o json`,
		Args: needs(),
	}
	var since time.Duration
	cmd.Flags().Var((*span)(&since), "since", "list only the events of this last stretch of time")
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		events, err := ask(cmd.Context(), a.agent, rpc.Events, rpc.None{})
		if err != nil {
			// The agent's silence is the error to report, whatever the disk says.
			if events, _ = store.ReadJournal(store.OS, a.dir()); len(events) == 0 {
				return err
			}
		}
		events = slices.DeleteFunc(events, func(e cluster.Event) bool { return since > 0 && time.Since(e.Time) > since })
		return cmp.Or(show(a.out, *output, append([]cluster.Event{}, events...), printEvents), err)
	}
	return cmd
}

func printEvents(s *stream, events []cluster.Event) {
	rows := [][]cell{cells("TIME", "BY", "EVENT", "NODE", "MESSAGE")}
	for _, e := range events {
		row := cells(timestamp(e.Time), e.By, e.Kind, cmp.Or(e.Node, "-"), e.Message)
		if e.Warning {
			row[2].ink, row[4].text = yellow, "warning: "+e.Message
		}
		rows = append(rows, row)
	}
	s.table(rows)
}
