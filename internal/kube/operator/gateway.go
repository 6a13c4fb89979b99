package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quorate.dev/quorate/internal/kube/gateway"
	"quorate.dev/quorate/internal/kube/manifests"
	"quorate.dev/quorate/internal/remote"
)

// serveGateway is every operator's job. It listens on its pod's addresses, which
// are those that the Service lists, and on no other of the host's.
func (o *operator) serveGateway(ctx context.Context) {
	tokens, err := gateway.NewTokens(o.kube.config)
	if err != nil {
		slog.Error("cannot serve kubectl quorate", "cause", err)
		return
	}
	g := gateway.Gateway{Agent: o.agent, Tokens: tokens}
	var wg sync.WaitGroup
	defer wg.Wait()
	open := map[corev1.PodIP]context.CancelFunc{}
	o.repeat(ctx, job{"serve kubectl quorate", passTimeout, func(pass context.Context) (failure error) {
		var pod corev1.Pod
		if err := o.kube.Get(pass, client.ObjectKey{Namespace: manifests.Namespace, Name: o.Pod}, &pod); err != nil {
			return err
		}
		for address, stop := range open {
			if !slices.Contains(pod.Status.PodIPs, address) {
				stop()
				delete(open, address)
			}
		}
		for _, address := range pod.Status.PodIPs {
			if open[address] != nil {
				continue
			}
			l, err := new(net.ListenConfig).Listen(pass, "tcp", net.JoinHostPort(address.IP, strconv.Itoa(remote.Port)))
			if err != nil {
				failure = errors.Join(failure, fmt.Errorf("the gateway needs its port: %w", err))
				continue
			}
			serving, stop := context.WithCancel(ctx)
			open[address] = stop
			wg.Go(func() {
				if err := g.Serve(serving, l); err != nil {
					slog.Error("the gateway has stopped", "address", address.IP, "cause", err)
				}
			})
		}
		return failure
	}})
}
