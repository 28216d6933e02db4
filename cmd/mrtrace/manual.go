//go:build manual

package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// With this build tag mrtrace writes its own manual, which keeps the libraries for that out of the real binary.
func init() {
	extraCommands = append(extraCommands, &cobra.Command{
		Use: "man DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return doc.GenManTree(command.Root(), &doc.GenManHeader{Section: "1", Source: "mrtrace " + version(), Manual: "mrtrace"}, args[0])
		},
	}, &cobra.Command{
		Use: "reference", Hidden: true, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := os.Stdout.WriteString(reference(command.Root()))
			return err
		},
	})
}

func reference(root *cobra.Command) string {
	var page strings.Builder
	page.WriteString("# Command reference\n\n<!-- `make generate` writes this page from the code. -->\n\n" +
		"[Commands](commands.md) has the exit codes, and what a job inherits.\n")
	for _, c := range root.Commands() {
		if c.Hidden || c.Name() == "help" || c.Name() == "completion" {
			continue
		}
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n```\n%s\n", c.Name(), cmp.Or(c.Long, c.Short+"."), c.UseLine())
		if flags := c.LocalFlags().FlagUsagesWrapped(120); flags != "" {
			page.WriteString("\n" + flags)
		}
		if page.WriteString("```\n"); c.Example != "" {
			fmt.Fprintf(&page, "\n```sh\n%s\n```\n", strings.TrimSpace(strings.ReplaceAll(c.Example, "\n  ", "\n")))
		}
	}
	return page.String()
}
