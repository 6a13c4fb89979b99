package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"quorate.dev/quorate/api/v1alpha1"
	"quorate.dev/quorate/internal/plan"
	"quorate.dev/quorate/internal/spec"
)

func (a *app) applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Replace the spec, and roll out what changed",
		Long: `Replace the whole spec: a field that the file leaves out returns to its default.
A change under spec.etcd makes a new revision, which is checked on every node and
then rolled out one member at a time. If a member fails on it, the cluster goes
back by itself, and apply exits 1 with etcd's reason.`,
		Example: `  quorate spec > etcd.yaml
  quorate apply -f etcd.yaml --dry-run
  quorate apply -f etcd.yaml`,
		Args:       needs(),
		SuggestFor: []string{"upgrade", "set", "edit"},
	}
	file := fileFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "print the difference and the steps, and change nothing")
	retry := cmd.Flags().Bool("retry", false, "try settings that were rolled back before")
	p := waitFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *file == "" {
			return misusef("'%s' needs -f FILE", cmd.CommandPath())
		}
		wanted, err := a.readSpec(cmd.Context(), *file)
		if err != nil {
			return err
		}
		n, err := a.member(cmd.Context())
		if err != nil {
			return err
		}
		to := a.err
		if *dryRun {
			to = a.out
		}
		for _, line := range spec.Diff(n.Record.Spec, wanted) {
			to.sayf("%s", line)
		}
		return a.change(cmd.Context(), n, p, plan.Request{DryRun: *dryRun, Apply: &plan.Apply{Spec: wanted, Retry: *retry}})
	}
	return cmd
}

func fileFlag(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("file", "f", "", "the `file` with the Etcd object, in YAML or JSON; - is standard input")
}

func (a *app) readSpec(ctx context.Context, file string) (v1alpha1.Spec, error) {
	if file != "-" {
		return spec.ReadFile(file)
	}
	s, err := spec.Read(a.input(ctx))
	if err != nil {
		return s, fmt.Errorf("standard input: %w", err)
	}
	return s, nil
}
