package cli

import (
	"maps"
	"os"
	"slices"

	"github.com/mrtrace/mrtrace/internal/host/privilege"
	"github.com/mrtrace/mrtrace/internal/job/launch"
)

// helper is a copy of mrtrace that it starts under another name. Anyone can do the same with a
// binary that has file capabilities, so each helper keeps only those that it needs.
type helper struct {
	main  func(args []string) error
	keeps privilege.Set
}

// tracingCommands alone keep capabilities.
var tracingCommands = []string{"run", "attach", "top"}

// init drops what the process has no need of, before any argument is parsed. A helper then runs
// here and exits, since Go runs init on the process's first thread, which the launcher needs.
func init() {
	if h, isHelper := findHelper(os.Args); isHelper {
		exitIfFailed(privilege.KeepOnly(h.keeps))
		exitIfFailed(h.main(os.Args[1:]))
		os.Exit(0)
	}
	var keeps privilege.Set
	if len(os.Args) > 1 && slices.Contains(tracingCommands, os.Args[1]) {
		keeps = privilege.ForTracing
	}
	exitIfFailed(privilege.KeepOnly(keeps))
}

// findHelper goes by the program's name, which a process need not have.
func findHelper(args []string) (h helper, isHelper bool) {
	if len(args) == 0 {
		return helper{}, false
	}
	helpers := map[string]helper{
		launch.Name:        {main: launch.Main},
		launch.WitnessName: {main: launch.WitnessMain},
	}
	maps.Copy(helpers, probeHelpers())
	h, isHelper = helpers[args[0]]
	return h, isHelper
}

func exitIfFailed(err error) {
	if err != nil {
		say(err.Error())
		os.Exit(launch.ExitOwnFailure)
	}
}
