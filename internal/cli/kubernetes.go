package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/kube/operator"
	"quorate.dev/quorate/internal/platform/kubeadm"
)

func (a *app) manifestsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "manifests",
		Short: "Print the YAML that installs quorate in a kubeadm cluster",
		Long: `Prints the resources' definitions, the operator's permissions and its DaemonSet.
Installing changes nothing about etcd; creating the Etcd resource adopts it.`,
		Example: "  quorate manifests --image registry.example/quorate:v1 | kubectl apply -f -",
		Args:    needs(),
	}
	image := cmd.Flags().String("image", manifests.DefaultImage, "quorate's `image`, as the nodes can pull it")
	secrets := cmd.Flags().StringArray("image-pull-secret", nil, "the `name` of a Secret in "+manifests.Namespace+" with which to pull the image; may be repeated")
	cmd.RunE = func(*cobra.Command, []string) error {
		if words := strings.Fields(*image); len(words) != 1 || words[0] != *image {
			return misusef("--image must name an image, not %q", *image)
		}
		for _, name := range *secrets {
			if len(validation.IsDNS1123Subdomain(name)) > 0 {
				return misusef("--image-pull-secret must name a Secret, not %q", name)
			}
		}
		return manifests.Write(a.out, *image, *secrets...)
	}
	return cmd
}

func (a *app) operatorCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "operator", Short: "Run the Kubernetes operator, in its pod", Hidden: true, Args: needs()}
	config := operator.Config{Dir: manifests.StateDir, Kubeadm: kubeadm.DefaultDir}
	cmd.Flags().StringVar(&config.Node, "node", "", "the `name` of this Node")
	cmd.Flags().StringVar(&config.Pod, "pod", "", "the `name` of this pod")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if config.Node == "" || config.Pod == "" {
			return misusef("'%s' needs --node and --pod", cmd.CommandPath())
		}
		return operator.Run(cmd.Context(), config)
	}
	return cmd
}

func (a *app) guardCommand() *cobra.Command {
	return &cobra.Command{
		Use: "guard", Short: "Do nothing until stopped, in a guard pod", Hidden: true, Args: needs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			<-cmd.Context().Done()
			return nil
		},
	}
}
