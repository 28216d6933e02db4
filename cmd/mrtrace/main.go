// Mrtrace finds the line that leaks RDMA, CUDA or host memory in a running job.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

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

func say(message string) { fmt.Fprintln(os.Stderr, "mrtrace:", report.Printable(message)) }

func warn(message string) { say("warning: " + message) }

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "mrtrace",
		Short: "Find the line that leaks RDMA, CUDA or host memory, with no rebuild or restart",
		Example: `  sudo mrtrace run -o job.mrt -- mpirun -np 4 ./solver
  sudo mrtrace attach -p 4242 --duration 1m
  mrtrace report job.mrt`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobra.EnableCommandSorting = false
	root.AddCommand(runCommand(), attachCommand(), reportCommand(), pprofCommand())
	return root
}

func main() {
	command, err := rootCommand().ExecuteC()
	if err == nil {
		return
	}
	e, hasCode := errors.AsType[*exit](err)
	if !hasCode {
		fmt.Fprintf(os.Stderr, "mrtrace: %v\nSee '%s --help'.\n", err, command.CommandPath())
		os.Exit(exitUsage)
	}
	if e.err != nil {
		say(e.err.Error())
	}
	os.Exit(e.code)
}
