package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quorate.dev/quorate/internal/cli"
	"quorate.dev/quorate/internal/spec"
)

func TestReferenceIsCurrent(t *testing.T) {
	all, err := pages()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range all {
		got, err := os.ReadFile(filepath.Join("../../docs/reference", name))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(got), want); diff != "" {
			t.Errorf("docs/reference/%s is stale; run `make generate`:\n%s", name, diff)
		}
	}
}

func TestEveryCommandHasAnExampleOfItself(t *testing.T) {
	for _, cmd := range commands(cli.Root()) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, strings.TrimPrefix(cmd.CommandPath(), "quorate ")) {
			t.Errorf("%s lacks a summary or an example", cmd.CommandPath())
		}
	}
}

// Every spec that the manual shows must be one that quorate takes.
func TestSpecsInTheManualParse(t *testing.T) {
	for file, text := range manual(t) {
		for _, rest := range strings.Split(text, "```yaml\n")[1:] {
			block, _, _ := strings.Cut(rest, "```")
			if !strings.HasPrefix(block, "spec:") && !strings.Contains(block, "\nkind: Etcd\n") {
				continue
			}
			if _, err := spec.Parse([]byte(block)); err != nil {
				t.Errorf("%s: %v in\n%s", file, err, block)
			}
		}
	}
}

var link = regexp.MustCompile(`\]\(([^):#]+)(?:#[^)]*)?\)`)

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	for file, text := range manual(t) {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(file), match[1])); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	}
}

// invocation finds `quorate ...` in inline code, and at the start of a command in a block.
var invocation = regexp.MustCompile("(?m)(?:`|^\\s*|\\| |\\$\\()quorate ([a-z][^`|#)>&\n]*)")

func TestCommandsInTheManualExist(t *testing.T) {
	code := regexp.MustCompile("(?s)```sh\n.*?```|`[^`]+`")
	block := regexp.MustCompile("(?s)```.*?```")
	for file, text := range manual(t) {
		// The fence of a block in another language would open inline code.
		text = block.ReplaceAllStringFunc(text, func(b string) string {
			if strings.HasPrefix(b, "```sh\n") {
				return b
			}
			return ""
		})
		for _, match := range invocation.FindAllStringSubmatch(strings.Join(code.FindAllString(text, -1), "\n"), -1) {
			cmd, args, err := cli.Root().Find(strings.Fields(match[1]))
			if err != nil {
				t.Errorf("%s: %v", file, err)
				continue
			}
			for _, arg := range args {
				name, _, _ := strings.Cut(arg, "=")
				if name, ok := strings.CutPrefix(name, "--"); ok && name != "help" && !cmd.DisableFlagParsing && cmd.Flag(name) == nil {
					t.Errorf("%s: %s has no flag --%s", file, cmd.CommandPath(), name)
				}
			}
		}
	}
}

// manual returns the README and every page by its path.
func manual(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/reference/*.md"} {
		files, err := filepath.Glob("../../" + pattern)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			texts[file] = string(text)
		}
	}
	return texts
}
