package cli

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// needs requires at least one argument. Without any, the error is "give " and what.
func needs(what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("give " + what)
		}
		return nil
	}
}

// joinHeapFlag turns "--heap 5s" into "--heap=5s". All other flags take their value after a space,
// but pflag does not allow that for a value that is optional.
func joinHeapFlag(args []string) []string {
	i := slices.Index(args, "--heap")
	if i < 1 || i == len(args)-1 {
		return args
	}
	value := args[i+1]
	if _, err := time.ParseDuration(value); err != nil || !isOwnFlag(args, i) {
		return args
	}
	return slices.Concat(args[:i], []string{"--heap=" + value}, args[i+2:])
}

// isOwnFlag reports whether args[i] is a flag of mrtrace: not the value of another, and not the job's.
func isOwnFlag(args []string, i int) bool {
	if slices.Contains(args[:i], "--") {
		return false
	}
	// Parsing sets flags, so this takes a tree of its own.
	command, _, _ := RootCommand().Find(args)
	if err := command.ParseFlags(args[1:i]); err != nil {
		return false
	}
	// With no "--", what follows the job's command is its own.
	followsJob := command.Name() == "run" && command.Flags().NArg() > 0
	return !followsJob
}
