// Package rebuild readies a blank machine for kubeadm from a backup, after every
// control-plane node was lost. It leaves the keys, etcd's data and a configuration;
// kubeadm does the rest, and the operator that comes back with the data adopts again.
package rebuild

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"time"

	"quorate.dev/quorate/internal/backup"
	"quorate.dev/quorate/internal/backup/dbfile"
	"quorate.dev/quorate/internal/core/cluster"
	"quorate.dev/quorate/internal/etcd/datadir"
	"quorate.dev/quorate/internal/sys/store"
)

// ConfigFile is where the configuration for `kubeadm init` is left.
const ConfigFile = "/etc/kubernetes/kubeadm-restore.yaml"

// etcdPort is where kubeadm has etcd serve its clients.
const etcdPort = 2379

// Request says what to restore, and as which node.
type Request struct {
	Machine Machine
	// Data gives etcd's data, and Files the host files. Data is nil for a node that will join.
	Data, Files backup.Source
	Name        string
	Address     netip.Addr
	// Endpoint, if set, replaces the cluster's controlPlaneEndpoint.
	Endpoint string
	// Config takes the place of the backup's documents of the same kinds.
	Config Given
	// Dial is for a look at the endpoint.
	Dial Dial
}

// Plan is a restore that is checked and staged. It has changed nothing that Close does not undo.
type Plan struct {
	Steps, Warnings []string
	// Location is the backup from which the data comes.
	Location string

	machine Machine
	files   *files
	stage   *stage
	// The rest is unset for a node that will join.
	founder dbfile.Founder
	config  []byte
}

// Prepare refuses a machine that is not blank, and a backup that would not do.
func Prepare(ctx context.Context, r Request) (*Plan, error) {
	f, err := readFiles(ctx, r.Files)
	if err != nil {
		return nil, err
	}
	if err := r.Machine.checkBlank(f.Essentials); err != nil {
		return nil, err
	}
	p := &Plan{machine: r.Machine, files: f}
	if err := p.chooseFiles(r.Data != nil); err != nil {
		return nil, err
	}
	if r.Data == nil {
		err = p.stageJoin()
	} else {
		err = p.stageData(ctx, r)
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// stageJoin finds the data of a run that lacked --join, beside which kubeadm would not join.
func (p *Plan) stageJoin() (err error) {
	dataDir := p.files.likelyDataDir()
	if !p.machine.has(path.Join(dataDir, "member")) {
		return nil
	}
	p.stage, err = p.machine.newStage(dataDir)
	p.stepf("delete %s and the data in %s, which an earlier run left and no etcd has used", ConfigFile, dataDir)
	return err
}

func (p *Plan) stepf(format string, args ...any) {
	p.Steps = append(p.Steps, fmt.Sprintf(format, args...))
}

func (p *Plan) warnf(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) fetch(ctx context.Context, source backup.Source, dataDir string) (f backup.Fetched, err error) {
	p.Close()
	if p.stage, err = p.machine.newStage(dataDir); err != nil {
		return f, err
	}
	return source.Fetch(ctx, p.stage.db(), datadir.LogRoom)
}

func (p *Plan) stageData(ctx context.Context, r Request) error {
	// Only the data says for sure where it belongs, and it must be staged on that disk.
	dataDir := p.files.likelyDataDir()
	fetched, err := p.fetch(ctx, r.Data, dataDir)
	if err != nil {
		return err
	}
	d, err := readData(p.stage.db(), p.files)
	if err != nil {
		return err
	}
	config, err := p.configure(r, d, fetched.Info)
	if err != nil {
		return err
	}
	if err := p.files.checkEndpoint(ctx, r.Dial, config.ControlPlaneEndpoint); err != nil {
		return err
	}
	if config.dataDir() != dataDir {
		if _, err := p.fetch(ctx, r.Data, config.dataDir()); err != nil {
			return err
		}
	}
	p.replaceNodes(d, config, r.Address)
	if err := p.repointProxy(d, config, r); err != nil {
		return err
	}
	if err := d.save(p.stage.db()); err != nil {
		return err
	}

	what := fmt.Sprintf("restore revision %d", fetched.Revision)
	if !fetched.Time.IsZero() {
		what += ", as of " + fetched.Time.UTC().Format(time.RFC3339) + ","
	}
	p.Steps = append([]string{fmt.Sprintf("%s from %s into %s, for the node %s at %s", what, fetched.Location, config.dataDir(), r.Name, r.Address)}, p.Steps...)
	p.stepf("write %s, for Kubernetes %s", ConfigFile, config.KubernetesVersion)
	p.Location, p.Warnings = fetched.Location, append(append(fetched.Warnings, d.warnings()...), p.Warnings...)
	if config.ControlPlaneEndpoint != "" {
		p.warnf("%s must lead to this machine before `kubeadm init`, and to no old control-plane node; --endpoint names another", config.ControlPlaneEndpoint)
	}
	p.founder = dbfile.Founder{
		Name: r.Name, PeerURL: cluster.Address{Host: r.Address.String(), Port: etcdPort}.PeerURL(),
		Revision: dbfile.RevisionAfter(max(fetched.Highest, fetched.Revision), time.Now()),
	}
	return nil
}

// Apply carries the plan out, and is safe to cut short.
func (p *Plan) Apply() error {
	if err := p.machine.checkBlank(p.files.Essentials); err != nil {
		return err
	}
	if p.stage == nil {
		return p.files.write(p.machine)
	}
	if p.config == nil {
		if err := store.OS.Remove(p.machine.path(ConfigFile)); err != nil {
			return err
		}
		return errors.Join(p.stage.clear(), p.files.write(p.machine))
	}
	if err := p.stage.build(p.founder); err != nil {
		return err
	}
	// The configuration goes first and comes last: without the data, kubeadm would found an empty cluster.
	if err := store.OS.Remove(p.machine.path(ConfigFile)); err != nil {
		return err
	}
	if err := p.files.write(p.machine); err != nil {
		return err
	}
	if err := p.stage.commit(); err != nil {
		return err
	}
	return store.OS.WriteFile(p.machine.path(ConfigFile), p.config, 0o600)
}

// Close removes what was staged.
func (p *Plan) Close() {
	if p.stage != nil {
		p.stage.close()
		p.stage = nil
	}
}
