package cli

import (
	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
)

// commands are in the order in which help lists them.
func commands() []*cobra.Command {
	return []*cobra.Command{
		runCommand(),
		attachCommand(),
		reportCommand(),
		pprofCommand(),
		topCommand(),
		psCommand(),
		doctorCommand(),
		versionCommand(),
	}
}

// fileOptions gives files to the user who ran sudo.
func fileOptions(force bool) outfile.Options {
	options := outfile.Options{Force: force}
	if user := launch.InvokingUser(); user != nil { // a nil pointer would make an Owner that is not nil
		options.Owner = user
	}
	return options
}
