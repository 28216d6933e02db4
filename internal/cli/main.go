// Package cli is mrtrace's command line: it turns flags into calls of the other packages.
//
// Each command has a file of its own name, and is listed in platform_linux.go. Those that only read
// traces are in platform_other.go too. The other files are shared, and named for their job.
//
// A command checks its usage in Args or PreRunE, and does its work in an [action].
// Results go to standard output, and all else goes through [say].
package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

// extraCommands are for builds that are not shipped.
var extraCommands []*cobra.Command

// Main runs the command in os.Args and returns its exit code.
func Main() int {
	code := execute(os.Args[min(len(os.Args), 1):])
	drainStderr()
	return code
}

func execute(args []string) (exitCode int) {
	root := RootCommand()
	root.SetArgs(joinHeapFlag(args))
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	failure, hasCode := errors.AsType[*exit](err)
	if !hasCode {
		fmt.Fprintf(stderr, "mrtrace: %v\nSee '%s --help'.\n", err, command.CommandPath())
		return exitUsage
	}
	if failure.err != nil {
		say(failure.err.Error())
	}
	if failure.instead != nil {
		drainStderr()
		failure.instead()
	}
	return failure.code
}

// RootCommand returns a new tree of commands, with their flags at the defaults.
func RootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "mrtrace",
		Short: "Find the line that leaks RDMA, CUDA or host memory, with no rebuild or restart",
		Example: `  sudo mrtrace run -o job.mrt -- mpirun -np 4 ./solver
  sudo mrtrace attach --job 8812 --duration 1m
  mrtrace report job.mrt`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	root.AddCommand(commands()...)
	root.AddCommand(extraCommands...)
	completeChoices(root)
	return root
}
