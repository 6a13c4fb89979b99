package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// outlastTerminal lets a command that fences members, or fills a disk, clean up
// when its terminal goes. A hang-up interrupts it as Ctrl-C does, and output that
// nobody reads does not end it.
func outlastTerminal(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if !signal.Ignored(syscall.SIGHUP) { // as under nohup
			var stop context.CancelFunc
			ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
			defer stop()
		}
		unread := make(chan os.Signal, 1)
		signal.Notify(unread, syscall.SIGPIPE)
		defer signal.Stop(unread)
		cmd.SetContext(ctx)
		err := run(cmd, args)
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return stopped(ctx, err.Error())
		}
		return err
	}
	return cmd
}
