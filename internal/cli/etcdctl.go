package cli

import (
	"os"
	"os/signal"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/etcdctl/v3/ctlv3"
)

func (a *app) etcdctlCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "etcdctl ARGS...",
		Short: "Run the built-in etcdctl against the cluster",
		Long: `Run the built-in etcdctl with the settings that env prints. Every argument but
--dir goes to etcdctl, and its own flags win. The exit code is etcdctl's.`,
		Example: `  quorate etcdctl put greeting hello
  quorate etcdctl endpoint status -w table
  quorate etcdctl help`,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			args, err := a.takeDirFlag(args)
			if err != nil {
				return err
			}
			if len(args) == 0 || args[0] == "-h" || args[0] == "--help" {
				return cmd.Help()
			}
			if !slices.Contains([]string{"help", "options", "version"}, args[0]) && !hasFlag(args, "help") {
				c, err := a.access(cmd.Context())
				if err != nil {
					return err
				}
				if err := exportAccess(c, args); err != nil {
					return err
				}
			}
			// etcdctl reads the process's own arguments, and expects Ctrl-C to end it.
			os.Args = append([]string{"etcdctl"}, args...)
			signal.Reset()
			cobra.EnablePrefixMatching = true
			if ctlv3.Start() != nil {
				return errReported
			}
			return nil
		},
	}
}

// takeDirFlag reads --dir, and returns the other arguments.
func (a *app) takeDirFlag(args []string) ([]string, error) {
	var rest []string
	for ; len(args) > 0 && args[0] != "--"; args = args[1:] {
		switch value, joined := strings.CutPrefix(args[0], "--dir="); {
		case joined:
			a.dirFlag = value
		case args[0] != "--dir":
			rest = append(rest, args[0])
		case len(args) == 1:
			return nil, misusef("flag needs an argument: --dir")
		default:
			a.dirFlag, args = args[1], args[1:]
		}
	}
	return append(rest, args...), nil
}

// exportAccess sets etcdctl's variables, but for those that a flag gives:
// etcdctl dies when it has both.
func exportAccess(c access, args []string) error {
	if i := slices.Index(args, "snapshot"); i >= 0 && slices.Index(args, "save") == i+1 {
		c.Endpoints = []string{c.one}
	}
	for _, s := range c.settings() {
		err := os.Setenv(s.variable(), s.value)
		if hasFlag(args, s.flag) {
			err = os.Unsetenv(s.variable())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func hasFlag(args []string, name string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.ContainsFunc(args, func(arg string) bool { return arg == "--"+name || strings.HasPrefix(arg, "--"+name+"=") })
}
