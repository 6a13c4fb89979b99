package cli

import (
	"github.com/spf13/cobra"

	"quorate.dev/quorate/internal/plan"
)

func (a *app) certsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "List, issue and rotate certificates",
		Example: `  quorate certs list
  quorate certs issue myapp --out ./myapp`,
		SuggestFor: []string{"certificates", "tls"},
	}
	cmd.AddCommand(a.certsRotateCommand())
	return cmd
}

func (a *app) certsRotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate",
		Short: "Give every node new certificates, or the cluster a new CA",
		Long: `Give every node new keys and certificates, without a restart.

With --ca, make a new CA, restart each member to trust both, and move the nodes'
certificates to the new one. Clients of the old CA go on working. Once they have
new certificates, --ca --finish drops the old CA; that asks first.`,
		Example: `  quorate certs rotate
  quorate certs rotate --ca
  quorate certs rotate --ca --finish`,
		Args: needs(),
	}
	ca := cmd.Flags().Bool("ca", false, "rotate the CA")
	finish := cmd.Flags().Bool("finish", false, "with --ca, stop trusting the old CA")
	c, p := consentFlags(cmd), waitFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		req := plan.Request{RotateLeaves: true}
		switch {
		case *finish && !*ca:
			return misusef("--finish ends the rotation of a CA, so it needs --ca")
		case *finish:
			req = plan.Request{FinishCA: true}
		case *ca:
			req = plan.Request{RotateCA: new(plan.RotateCA)}
		}
		c.yes = c.yes || !*finish
		return a.changeIfAgreed(cmd.Context(), c, p, req, "Drop the old CA, and lock out the clients that it signed?")
	}
	return cmd
}
