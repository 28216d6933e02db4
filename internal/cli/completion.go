package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completeChoices has the shell offer the words of each flag whose type lists them, as in "text|json".
// Cobra itself makes the completion command.
func completeChoices(root *cobra.Command) {
	for _, command := range root.Commands() {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			words := strings.Split(strings.TrimSuffix(flag.Value.Type(), "|DURATION"), "|")
			if len(words) > 1 {
				complete := cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
				_ = command.RegisterFlagCompletionFunc(flag.Name, complete) // fails only if the flag has one already
			}
		})
	}
}
