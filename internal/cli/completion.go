package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completeChoices has the shell offer the words of each flag whose type lists them.
func completeChoices(root *cobra.Command) {
	for _, command := range root.Commands() {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if words := strings.Split(strings.TrimSuffix(flag.Value.Type(), "|DURATION"), "|"); len(words) > 1 {
				_ = command.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
			}
		})
	}
}
