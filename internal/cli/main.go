// Package cli is mrtrace's command line: it turns flags into calls of the other packages.
package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/report"
)

const (
	exitError   = 1
	exitUsage   = 2
	exitVerdict = 3
)

// exit is an error that has an exit code. Any other error from cobra is wrong usage.
type exit struct {
	code int
	err  error // nil if there is nothing to say
}

func (e *exit) Error() string { return fmt.Sprint(e.err) }

// action makes a command's plain errors exit with the given code.
func action(code int, run func(args []string) error) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		err := run(args)
		if _, hasCode := errors.AsType[*exit](err); err != nil && !hasCode {
			return &exit{code, err}
		}
		return err
	}
}

func say(message string) { fmt.Fprintln(stderr, "mrtrace:", report.Printable(message)) }

func warn(message string) { say("warning: " + message) }

// extraCommands are for builds that are not shipped.
var extraCommands []*cobra.Command

// RootCommand returns the tree of commands, with their flags at the defaults.
func RootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "mrtrace",
		Short: "Find the line that leaks RDMA, CUDA or host memory, with no rebuild or restart",
		Example: `  sudo mrtrace run -o job.mrt -- mpirun -np 4 ./solver
  sudo mrtrace attach --job 8812 --duration 1m
  mrtrace report job.mrt`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobra.EnableCommandSorting = false
	root.DisableAutoGenTag = true
	root.AddCommand(append(commands(), extraCommands...)...)
	completeChoices(root)
	return root
}

// joinHeapFlag lets --heap take its optional value after a space, as all other flags do.
func joinHeapFlag(args []string) []string {
	i := slices.Index(args, "--heap")
	if i < 1 || i+1 == len(args) || slices.Contains(args[:i], "--") {
		return args
	} else if _, err := time.ParseDuration(args[i+1]); err != nil {
		return args
	}
	// With no "--", what follows the job's command is its own.
	probe, _, _ := RootCommand().Find(args)
	if probe.ParseFlags(args[1:i]) != nil || probe.Name() == "run" && probe.Flags().NArg() > 0 {
		return args
	}
	return slices.Concat(args[:i], []string{"--heap=" + args[i+1]}, args[i+2:])
}

// Main runs the command in os.Args and returns its exit code.
func Main() int {
	code := execute()
	drainStderr()
	return code
}

func execute() (exitCode int) {
	root := RootCommand()
	root.SetArgs(joinHeapFlag(os.Args[min(len(os.Args), 1):]))
	command, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	e, hasCode := errors.AsType[*exit](err)
	if !hasCode {
		fmt.Fprintf(stderr, "mrtrace: %v\nSee '%s --help'.\n", err, command.CommandPath())
		return exitUsage
	}
	if e.err != nil {
		say(e.err.Error())
	}
	return e.code
}
