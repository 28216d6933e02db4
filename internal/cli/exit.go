package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// The exit codes, which never change. `run` passes on its job's, and has package launch's for its own failures.
const (
	exitError   = 1
	exitUsage   = 2
	exitVerdict = 3 // for --fail-on
)

// exit is an error that has an exit code. Any other error from cobra is wrong usage.
type exit struct {
	code int
	err  error // nil if there is nothing to say
	// instead, unless nil, is another way to end, which a shell reports by the same code.
	instead func()
}

func (e *exit) Error() string { return fmt.Sprint(e.err) }

// action makes a command's RunE. An error that has no exit code of its own gets the given one.
func action(code int, run func(args []string) error) func(*cobra.Command, []string) error {
	return func(_ *cobra.Command, args []string) error {
		err := run(args)
		if _, hasCode := errors.AsType[*exit](err); err == nil || hasCode {
			return err
		}
		return &exit{code: code, err: err}
	}
}
