package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mrtrace/mrtrace/internal/job/selector"
)

// addSelector fills a selector in when the arguments are checked.
func addSelector(command *cobra.Command, isRequired bool) *selector.Selector {
	s, flags := &selector.Selector{}, command.Flags()
	pids := flags.StringSliceP("pid", "p", nil, "the processes with these `pids`")
	flags.StringVar(&s.Job, "job", "", "the processes of this job: Slurm's N or N.STEP, or an `id` of PBS, LSF, Flux or PMIx")
	name := flags.String("name", "", "the processes whose command name matches this `regexp`")
	flags.StringVar(&s.Cgroup, "cgroup", "", "the processes in the cgroup at this `path`, or below it")
	all := flags.Bool("all", false, "every process on the machine")

	command.Args = func(_ *cobra.Command, args []string) (err error) {
		for _, flag := range []string{"job", "name", "cgroup"} {
			if value, _ := flags.GetString(flag); flags.Changed(flag) && strings.TrimSpace(value) == "" {
				return fmt.Errorf("--%s is empty", flag)
			}
		}
		s.Job = strings.TrimSpace(s.Job)
		switch hasCriteria := s.Job != "" || *name != "" || s.Cgroup != ""; {
		case len(*pids) == 0 && len(args) > 0:
			return fmt.Errorf("%q is no flag; give pids with -p", args[0])
		case len(*pids) > 0 && (hasCriteria || *all), hasCriteria && *all:
			return errors.New("-p and --all go with no other selector")
		case isRequired && len(*pids) == 0 && !hasCriteria && !*all:
			return errors.New("give the processes to trace with -p PID, --job, --name, --cgroup or --all")
		case *name != "":
			if s.Name, err = regexp.Compile(*name); err != nil {
				return fmt.Errorf("--name: %w", err)
			}
		}
		for _, arg := range append(*pids, args...) { // as in -p $(pgrep solver)
			pid, err := strconv.Atoi(strings.TrimSpace(arg))
			if err != nil {
				return fmt.Errorf("%q is not a pid", arg)
			}
			s.PIDs = append(s.PIDs, pid)
		}
		return nil
	}
	return s
}
