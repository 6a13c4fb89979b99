// Package proxy hands the variables that name an HTTP proxy from the operator to
// the agent. Only a backup's destination is ever reached through a proxy.
package proxy

import (
	"errors"
	"os"
	"slices"
	"strings"

	"quorate.dev/quorate/internal/sys/store"
)

// Variable is one of the environment's.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Names are the variables that Go's HTTP client reads.
var Names = []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy"}

// Own returns the variables that this process has.
func Own() []Variable {
	var own []Variable
	for _, name := range Names {
		if value := os.Getenv(name); value != "" {
			own = append(own, Variable{name, value})
		}
	}
	return own
}

// Secret reports whether the variable holds a user's name or password.
func (v Variable) Secret() bool { return strings.Contains(v.Value, "@") }

// File holds the secret variables, which everyone who may read pods would see in a manifest.
func File(dir store.Dir) string { return dir.Path("proxy.json") }

// Save makes File hold the variables, and leaves it untouched if it does.
func Save(dir store.Dir, variables []Variable) error {
	if len(variables) == 0 {
		return store.OS.Remove(File(dir))
	}
	if old, _ := store.Load[[]Variable](store.OS, File(dir)); old != nil && slices.Equal(*old, variables) { // A damaged one is replaced.
		return nil
	}
	return store.Save(store.OS, File(dir), variables)
}

// Load adds the variables in File to the environment. Go reads them once, so call it first.
func Load(dir store.Dir) error {
	variables, err := store.Load[[]Variable](store.OS, File(dir))
	if variables == nil {
		return err
	}
	for _, v := range *variables {
		if slices.Contains(Names, v.Name) {
			err = errors.Join(err, os.Setenv(v.Name, v.Value))
		}
	}
	return err
}
