//go:build manual

package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// With this build tag mrtrace writes its own manual, which keeps the libraries for that out of the real binary.
func init() {
	extraCommands = append(extraCommands, &cobra.Command{
		Use: "man DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			describeFlags(command.Root())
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

// describeFlags puts the flags in each description, since cobra's own list leaves out what values they take.
func describeFlags(c *cobra.Command) {
	c.InitDefaultHelpFlag()
	c.Use = strings.ReplaceAll(c.Use, "(", `\(`) // or Markdown takes "[flags] (...)" for a link
	c.Long = cmp.Or(c.Long, c.Short+".") + "\n\n# OPTIONS\n"
	c.Flags().VisitAll(func(flag *pflag.Flag) {
		term := "**--" + flag.Name + "**"
		if flag.Shorthand != "" {
			term = "**-" + flag.Shorthand + "**, " + term
		}
		value, usage := pflag.UnquoteUsage(flag)
		if value != "" && flag.NoOptDefVal != "" {
			term += "[=*" + value + "*]"
			usage += " (" + flag.NoOptDefVal + " if given no value)"
		} else if value != "" {
			term += " *" + value + "*"
		}
		if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
			usage += " (default " + flag.DefValue + ")"
		}
		c.Long += "\n" + term + "\n: " + usage + "\n"
		flag.Hidden = true
	})
	for _, child := range c.Commands() {
		describeFlags(child)
	}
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
