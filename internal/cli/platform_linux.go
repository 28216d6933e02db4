package cli

import (
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
)

// helper is a copy of mrtrace that it starts under another name. Anyone can do the same, so each keeps only what it needs.
type helper struct {
	main  func(args []string) error
	keeps privilege.Set
}

// Go runs init on the process's first thread, which the launcher needs.
func init() {
	helpers := map[string]helper{launch.Name: {main: launch.Main}, launch.WitnessName: {main: launch.WitnessMain}}
	maps.Copy(helpers, probeHelpers())
	h, isHelper := helpers[append(os.Args, "")[0]]
	if !isHelper && len(os.Args) > 1 && slices.Contains([]string{"run", "attach", "top"}, os.Args[1]) {
		h.keeps = privilege.ForTracing
	}
	err := privilege.KeepOnly(h.keeps)
	if err == nil && isHelper {
		if err = h.main(os.Args[1:]); err == nil {
			os.Exit(0)
		}
	}
	if err != nil {
		say(err.Error())
		os.Exit(launch.ExitOwnFailure)
	}
}

func commands() []*cobra.Command {
	return []*cobra.Command{runCommand(), attachCommand(), reportCommand(), pprofCommand(), topCommand(), psCommand(), doctorCommand(), versionCommand()}
}

// fileOptions gives files to the user who ran sudo.
func fileOptions(force bool) outfile.Options {
	if user := launch.InvokingUser(); user != nil {
		return outfile.Options{Force: force, Owner: user}
	}
	return outfile.Options{Force: force}
}
