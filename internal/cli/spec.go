package cli

import (
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quorate.dev/quorate/api/v1alpha1"
)

func (a *app) specCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "spec",
		Short: "Print the spec, as a file for apply",
		Long: `Print the spec that is in force. With -f, print the spec that a file holds, which
checks the file and needs no agent.`,
		Example: `  quorate spec > etcd.yaml
  quorate spec -f etcd.yaml`,
		Args:       needs(),
		SuggestFor: []string{"get", "config", "validate"},
	}
	file, output := fileFlag(cmd), outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		etcd := v1alpha1.Etcd{
			TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.Kind},
			ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.Name},
		}
		if *file != "" {
			if etcd.Spec, err = a.readSpec(cmd.Context(), *file); err != nil {
				return err
			}
		} else {
			n, err := a.member(cmd.Context())
			if err != nil {
				return err
			}
			etcd.Spec = n.Record.Spec
		}
		if *output == asJSON {
			return a.out.json(etcd)
		}
		text, err := yaml.Marshal(etcd)
		if err == nil {
			_, err = a.out.Write(text)
		}
		return err
	}
	return cmd
}
