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
	extraCommands = append(extraCommands,
		&cobra.Command{Use: "man DIR", Hidden: true, Args: cobra.ExactArgs(1), RunE: writeManPages},
		&cobra.Command{Use: "reference", Hidden: true, Args: cobra.NoArgs, RunE: printReference},
	)
}

func writeManPages(command *cobra.Command, args []string) error {
	prepareForMan(command.Root())
	header := &doc.GenManHeader{Section: "1", Source: "mrtrace " + version(), Manual: "mrtrace"}
	return doc.GenManTree(command.Root(), header, args[0])
}

// prepareForMan puts the flags in each description, since cobra's own list leaves out what values they take.
func prepareForMan(c *cobra.Command) {
	c.InitDefaultHelpFlag()
	c.Use = strings.ReplaceAll(c.Use, "(", `\(`) // or Markdown takes "[flags] (...)" for a link
	c.Long = description(c) + "\n\n# OPTIONS\n"
	c.Flags().VisitAll(func(flag *pflag.Flag) {
		c.Long += flagDefinition(flag)
		flag.Hidden = true
	})
	for _, child := range c.Commands() {
		prepareForMan(child)
	}
}

func description(c *cobra.Command) string { return cmp.Or(c.Long, c.Short+".") }

// flagDefinition is an item of a definition list in Markdown.
func flagDefinition(flag *pflag.Flag) string {
	term := "**--" + flag.Name + "**"
	if flag.Shorthand != "" {
		term = "**-" + flag.Shorthand + "**, " + term
	}
	value, usage := pflag.UnquoteUsage(flag)
	switch {
	case value != "" && flag.NoOptDefVal != "":
		term += "[=*" + value + "*]"
		usage += " (" + flag.NoOptDefVal + " if given no value)"
	case value != "":
		term += " *" + value + "*"
	}
	if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
		usage += " (default " + flag.DefValue + ")"
	}
	return "\n" + term + "\n: " + usage + "\n"
}

const referenceHeading = "# Command reference\n\n" +
	"<!-- `make generate` writes this page from the code. -->\n\n" +
	"[Commands](commands.md) has the exit codes, and what a job inherits.\n"

// printReference writes a page of the docs, in Markdown.
func printReference(command *cobra.Command, _ []string) error {
	page := referenceHeading
	for _, c := range command.Root().Commands() {
		isFromCobra := c.Name() == "help" || c.Name() == "completion"
		if !c.Hidden && !isFromCobra {
			page += referenceSection(c)
		}
	}
	_, err := os.Stdout.WriteString(page)
	return err
}

func referenceSection(c *cobra.Command) string {
	const width = 120
	usage := c.UseLine() + "\n"
	if flags := c.LocalFlags().FlagUsagesWrapped(width); flags != "" {
		usage += "\n" + flags
	}
	section := fmt.Sprintf("\n## %s\n\n%s\n\n```\n%s```\n", c.Name(), description(c), usage)
	if c.Example != "" {
		unindented := strings.TrimSpace(strings.ReplaceAll(c.Example, "\n  ", "\n"))
		section += fmt.Sprintf("\n```sh\n%s\n```\n", unindented)
	}
	return section
}
