package jobenv

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Command is a command line that starts ranks.
type Command struct {
	Launcher string
	Ranks    int // 0 if that is not known
	// Program is the index of the ranks' own command, or the length of the line if that is not clear.
	Program int
}

// StartsElsewhere reports whether a daemon starts all the ranks, so that none descends from the launcher.
func (c Command) StartsElsewhere() bool {
	return slices.Contains([]string{"srun", "aprun", "jsrun"}, c.Launcher)
}

var (
	launcherNames = []string{"srun", "aprun", "jsrun", "mpirun", "mpiexec", "mpirun_rsh", "prterun", "orterun"}
	daemonNames   = []string{"prte", "prted", "orted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "mpispawn"}
)

// OfProgram returns a program's environment, less Slurm's task number if it only starts ranks:
// mpirun has srun start a daemon on each node, and those tasks are no ranks.
func OfProgram(command string, environment []string) []string {
	if name, _, _ := strings.Cut(command, "."); !slices.Contains(launcherNames, name) && !slices.Contains(daemonNames, name) {
		return environment
	}
	return slices.DeleteFunc(slices.Clone(environment), func(entry string) bool { return strings.HasPrefix(entry, "SLURM_PROCID=") })
}

// ParseCommand recognises a launcher, which inherits an environment.
func ParseCommand(args, environment []string) (c Command, isLauncher bool) {
	name, _, _ := strings.Cut(filepath.Base(args[0]), ".") // as in mpiexec.hydra
	if !slices.Contains(launcherNames, name) {
		return c, false
	}
	c = Command{Launcher: name, Program: len(args)}
	var nodes, perNode int
	counts := map[string]*int{"n": &c.Ranks, "np": &c.Ranks, "ntasks": &c.Ranks, "nodes": &nodes, "ntasks-per-node": &perNode}
	if name == "srun" {
		counts["N"] = &nodes
	}
	mayBeValue := false // of an option that is not known here
	for i := 1; i < len(args) && c.Program == len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			if _, err := exec.LookPath(args[i]); err == nil || !mayBeValue {
				c.Program = i
			}
			mayBeValue = false
			continue
		}
		option, value, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if letter := strings.TrimRight(option, "0123456789"); len(letter) == 1 && letter != option {
			option, value, hasValue = letter, option[1:], true // as in -n4
		}
		if slices.Contains([]string{"V", "version", "help"}, option) {
			return c, false
		}
		values := valuesOf(option)
		if counts[option] != nil {
			values = 1
		}
		if mayBeValue = !hasValue && values == 0; !hasValue && i+values < len(args) {
			i += values
			value = args[i]
		}
		if count := counts[option]; count != nil {
			*count, _ = strconv.Atoi(value)
		}
	}
	if c.Ranks <= 0 && nodes > 0 && nodes <= MostRanks && perNode > 0 && perNode <= MostRanks {
		c.Ranks = nodes * perNode
	} else if c.Ranks <= 0 && nodes == 0 && perNode == 0 {
		c.Ranks, _ = strconv.Atoi(Lookup(environment, "SLURM_NTASKS"))
	}
	c.Ranks = max(c.Ranks, 0)
	return c, true
}

// valuesOf counts the words that follow an option, for those whose values could pass for a program.
func valuesOf(option string) int {
	switch option {
	case "mca", "gmca", "omca", "prtemca", "pmixmca", "env", "genv":
		return 2
	case "J", "job-name", "p", "partition", "A", "account", "C", "constraint", "w", "nodelist", "comment", "qos", "prolog", "epilog", "task-prolog", "task-epilog",
		"x", "H", "host", "hosts", "map-by", "bind-to", "rank-by", "launcher", "bootstrap", "launcher-exec", "bootstrap-exec":
		return 1
	}
	return 0
}
