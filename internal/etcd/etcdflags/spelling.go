package etcdflags

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	experimental = "experimental-"
	gatesFlag    = "feature-gates"
)

// graduated lists the flags that lost the prefix "experimental-" in 3.6.
var graduated = []string{
	"bootstrap-defrag-threshold-megabytes", "compact-hash-check-time", "compaction-batch-limit",
	"compaction-sleep-interval", "corrupt-check-time", "distributed-tracing-address",
	"distributed-tracing-instance-id", "distributed-tracing-sampling-rate", "distributed-tracing-service-name",
	"downgrade-check-time", "enable-distributed-tracing", "memory-mlock", "peer-skip-client-san-verification",
	"snapshot-catchup-entries", "warning-apply-duration", "watch-progress-notify-interval",
}

// gateOf maps the flags of 3.5 to the feature gates that they became in 3.6.
var gateOf = map[string]string{
	"experimental-compact-hash-check-enabled":        "CompactHashCheck",
	"experimental-enable-lease-checkpoint":           "LeaseCheckpoint",
	"experimental-enable-lease-checkpoint-persist":   "LeaseCheckpointPersist",
	"experimental-initial-corrupt-check":             "InitialCorruptCheck",
	"experimental-stop-grpc-service-on-defrag":       "StopGRPCServiceOnDefrag",
	"experimental-txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
}

// speller collects settings under the names that one version knows.
type speller struct {
	// legacy is set for 3.5, which has prefixed flags and no feature gates.
	legacy       bool
	flags, gates map[string]string
}

func (s speller) add(name, value string) error {
	plain := strings.TrimPrefix(name, experimental)
	switch {
	case name == gatesFlag:
		for entry := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }) {
			gate, on, _ := strings.Cut(entry, "=")
			if err := s.addGate(strings.TrimSpace(gate), strings.TrimSpace(on)); err != nil {
				return err
			}
		}
		return nil
	case gateOf[name] != "":
		return s.addGate(gateOf[name], value)
	case name == "enable-v2" && value == "false" && !s.legacy:
		return nil // 3.6 dropped the flag, with the API that it turns off.
	case plain == "warning-unary-request-duration":
		return set(s.flags, plain, value) // 3.6 has it under both names, and 3.5 under neither.
	case !slices.Contains(graduated, plain):
		return set(s.flags, name, value)
	case s.legacy:
		return set(s.flags, experimental+plain, value)
	}
	return set(s.flags, plain, value)
}

func (s speller) addGate(gate, value string) error {
	on, err := strconv.ParseBool(value)
	if err != nil {
		return fmt.Errorf("extraArgs: the feature %q must be true or false, not %q", gate, value)
	}
	if !s.legacy {
		return set(s.gates, gate, strconv.FormatBool(on))
	}
	for flag, g := range gateOf {
		if g == gate {
			return set(s.flags, flag, strconv.FormatBool(on))
		}
	}
	return fmt.Errorf("extraArgs: etcd 3.5 has nothing like the feature gate %q", gate)
}

func set(values map[string]string, name, value string) error {
	if old, ok := values[name]; ok && old != value {
		return fmt.Errorf("extraArgs: %s is set twice, under different names, to %q and %q", name, old, value)
	}
	values[name] = value
	return nil
}
