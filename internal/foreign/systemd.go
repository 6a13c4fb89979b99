package foreign

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"quorate.dev/quorate/internal/store"
)

// Unit is the name of a systemd service.
type Unit string

// unitOf returns the service that runs the process, itself or through a wrapper.
// Being in a service's control group is not enough: so is every process started
// from a shell under sshd or cron.
func unitOf(ctx context.Context, p Process) (Unit, error) {
	groups, err := os.ReadFile(p.path("cgroup"))
	if _, booted := os.Stat("/run/systemd/system"); err != nil || booted != nil {
		return "", nil //nolint:nilerr // No systemd runs here.
	}
	group := serviceGroup(string(groups))
	if group == "" {
		return "", nil
	}
	unit := Unit(path.Base(group))
	if strings.Contains(group, "/user@") {
		// Terminals of a desktop are services too, but there a shell is the parent.
		if _, args, err := p.Parent(); err == nil && filepath.Base(args[0]) == "systemd" {
			return "", fmt.Errorf("etcd runs as the user service %s, which would start it again: disable that and start the same command by hand, one member at a time", unit)
		}
		return "", nil
	}
	out, err := systemctl(ctx, "show", "--property=MainPID", "--value", "--", string(unit))
	if err != nil {
		return "", err
	}
	main, _ := strconv.Atoi(out) // Zero is no process.
	if main != p.PID && (main == 0 || !slices.Equal(children(main), []Process{p})) {
		return "", nil
	}
	if os.Geteuid() != 0 {
		return "", fmt.Errorf("etcd runs as the systemd unit %s, which only root can stop: run the agent as root", unit)
	}
	return unit, nil
}

// serviceGroup returns the control group in /proc/PID/cgroup that is a service.
func serviceGroup(groups string) string {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && (fields[1] == "" || fields[1] == "name=systemd") && strings.HasSuffix(fields[2], ".service") {
			return fields[2]
		}
	}
	return ""
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "systemctl", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		cause, _, _ := strings.Cut(stderr.String(), "\n")
		return "", fmt.Errorf("systemctl %s failed: %s", args[0], cmp.Or(cause, err.Error()))
	}
	return strings.TrimSpace(string(out)), nil
}

// dropIn sorts after the user's own, so that it has the last word.
func (u Unit) dropIn() string {
	return filepath.Join("/etc/systemd/system", string(u)+".d", "zz-quorate.conf")
}

// block stops the unit and keeps it from starting, also at boot or as another's
// dependency. Masking would fail for a unit whose file is in /etc.
func (u Unit) block(ctx context.Context) error {
	const never = "# quorate runs this etcd. `quorate release` hands it back.\n[Unit]\nConditionPathExists=!/\n"
	return u.override(ctx, never, "stop")
}

// Restore starts the unit as it was before it was blocked.
func (u Unit) Restore(ctx context.Context) error {
	if err := store.Remove(u.dropIn()); err != nil {
		return err
	}
	return u.reload(ctx, "start")
}

// Run starts the unit with another command line in place of its own.
func (u Unit) Run(ctx context.Context, argv []string) error {
	// etcd refuses to start with a variable that a flag shadows.
	return u.override(ctx, "# Written by `quorate release`: etcd as quorate last ran it.\n[Service]\n"+
		"User=root\nEnvironment=\nEnvironmentFile=\nExecStart=\nExecStart="+ExecLine(argv)+"\n", "start")
}

func (u Unit) override(ctx context.Context, text, verb string) error {
	if err := os.MkdirAll(filepath.Dir(u.dropIn()), 0o755); err != nil {
		return err
	}
	if err := store.WriteFile(u.dropIn(), []byte(text), 0o644); err != nil {
		return err
	}
	return u.reload(ctx, verb)
}

func (u Unit) reload(ctx context.Context, verb string) error {
	if _, err := systemctl(ctx, "daemon-reload"); err != nil {
		return err
	}
	_, err := systemctl(ctx, verb, "--no-block", "--", string(u))
	return err
}

// ExecLine quotes a command line for a unit file, an argument a line.
func ExecLine(argv []string) string {
	literal := strings.NewReplacer("%", "%%", "$", "$$")
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = literal.Replace(strconv.Quote(arg))
	}
	return strings.Join(words, " \\\n  ")
}
