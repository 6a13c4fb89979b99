// Command manual writes the reference pages from the code that they describe:
//
//	manual -markdown DIR    commands.md, spec.md and permissions.md
//	manual -man DIR         one man page for each command
package main

import (
	"flag"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"quorate.dev/quorate/internal/cli"
)

func main() {
	log.SetFlags(0)
	markdown := flag.String("markdown", "", "the directory for the pages in Markdown")
	man := flag.String("man", "", "the directory for the man pages")
	flag.Parse()
	var err error
	switch {
	case *markdown != "":
		err = writeMarkdown(*markdown)
	case *man != "":
		err = writeMan(*man)
	default:
		log.Fatal("usage: manual -markdown DIR | -man DIR")
	}
	if err != nil {
		log.Fatalf("manual: %v", err)
	}
}

const generated = "<!-- Written by `make generate`; change the code instead. -->\n\n"

func pages() (map[string]string, error) {
	spec, err := specPage()
	return map[string]string{"commands.md": generated + commandsPage(cli.Root()), "spec.md": generated + spec, "permissions.md": generated + permissionsPage()}, err
}

func writeMarkdown(dir string) error {
	all, err := pages()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, text := range all {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func writeMan(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root := cli.Root()
	for _, cmd := range append(commands(root), root) {
		cmd.Example = dedent(cmd.Example)
		cmd.DisableAutoGenTag = true
	}
	return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "quorate", Manual: "quorate manual"}, dir)
}

// commands returns every command below cmd that the help shows, in its order.
func commands(cmd *cobra.Command) []*cobra.Command {
	var all []*cobra.Command
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() && sub.Name() != "completion" {
			all = append(append(all, sub), commands(sub)...)
		}
	}
	return all
}

var indent = regexp.MustCompile(`(?m)^  `)

func dedent(text string) string { return strings.TrimRight(indent.ReplaceAllString(text, ""), "\n") }

// inCell makes text fit one cell of a table.
func inCell(text string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(text), " "), "|", `\|`)
}
