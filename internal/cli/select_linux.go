package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mrtrace/mrtrace/internal/job/selector"
)

// selectorFlags are those that say which processes a command is about.
type selectorFlags struct {
	flags             *pflag.FlagSet
	pids              []string
	job, name, cgroup string
	all               bool
	isRequired        bool
}

// addSelector adds the flags. The selector is filled in when the command's arguments are checked.
func addSelector(command *cobra.Command, isRequired bool) *selector.Selector {
	flags := command.Flags()
	f := &selectorFlags{flags: flags, isRequired: isRequired}
	flags.StringSliceVarP(&f.pids, "pid", "p", nil, "the processes with these `pids`")
	flags.StringVar(&f.job, "job", "",
		"the processes of this job: Slurm's N or N.STEP, or an `id` of PBS, LSF, Flux or PMIx")
	flags.StringVar(&f.name, "name", "", "the processes whose command name matches this `regexp`")
	flags.StringVar(&f.cgroup, "cgroup", "", "the processes in the cgroup at this `path`, or below it")
	flags.BoolVar(&f.all, "all", false, "every process on the machine")

	selected := &selector.Selector{}
	command.Args = func(_ *cobra.Command, args []string) error {
		if err := f.check(args); err != nil {
			return err
		}
		return f.fill(selected, args)
	}
	return selected
}

// check refuses flags that are empty, or don't go together.
func (f *selectorFlags) check(args []string) error {
	for _, flag := range []string{"job", "name", "cgroup"} {
		value, _ := f.flags.GetString(flag)
		if f.flags.Changed(flag) && strings.TrimSpace(value) == "" {
			return fmt.Errorf("--%s is empty", flag)
		}
	}
	hasPIDs := len(f.pids) > 0
	hasCriteria := f.job != "" || f.name != "" || f.cgroup != ""
	switch {
	case !hasPIDs && len(args) > 0:
		return fmt.Errorf("%q is no flag; give pids with -p", args[0])
	case hasPIDs && hasCriteria, hasPIDs && f.all, hasCriteria && f.all:
		return errors.New("-p and --all go with no other selector")
	case f.isRequired && !hasPIDs && !hasCriteria && !f.all:
		return errors.New("give the processes to trace with -p PID, --job, --name, --cgroup or --all")
	}
	return nil
}

// fill takes the arguments as more pids, as in -p $(pgrep solver).
func (f *selectorFlags) fill(s *selector.Selector, args []string) error {
	s.Job = strings.TrimSpace(f.job)
	s.Cgroup = f.cgroup
	if f.name != "" {
		pattern, err := regexp.Compile(f.name)
		if err != nil {
			return fmt.Errorf("--name: %w", err)
		}
		s.Name = pattern
	}
	for _, arg := range slices.Concat(f.pids, args) {
		pid, err := strconv.Atoi(strings.TrimSpace(arg))
		if err != nil {
			return fmt.Errorf("%q is not a pid", arg)
		}
		s.PIDs = append(s.PIDs, pid)
	}
	return nil
}
