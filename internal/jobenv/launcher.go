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

// ParseCommand recognises a launcher, which inherits an environment.
func ParseCommand(args, environment []string) (c Command, isLauncher bool) {
	name, _, _ := strings.Cut(filepath.Base(args[0]), ".") // as in mpiexec.hydra
	if !slices.Contains([]string{"srun", "aprun", "jsrun", "mpirun", "mpiexec", "mpirun_rsh", "prterun", "orterun"}, name) {
		return c, false
	}
	c = Command{Launcher: name, Program: len(args)}
	for i := 1; i < len(args) && c.Program == len(args); i++ {
		option, value, hasValue := strings.Cut(args[i], "=")
		if count, isGlued := strings.CutPrefix(option, "-n"); isGlued && strings.Trim(count, "0123456789") == "" && count != "" {
			option, value, hasValue = "-n", count, true
		}
		if slices.Contains([]string{"-n", "-np", "--np", "--n", "--ntasks"}, option) {
			if !hasValue && i+1 < len(args) {
				i, value = i+1, args[i+1]
			}
			c.Ranks, _ = strconv.Atoi(value)
		} else if slices.Contains([]string{"-V", "--version", "--help", "-help"}, option) {
			return c, false
		} else if _, err := exec.LookPath(args[i]); err == nil && !slices.Contains([]string{"-J", "-p", "--job-name", "--partition", "-x"}, args[i-1]) {
			c.Program = i
		}
	}
	if c.Ranks <= 0 {
		c.Ranks, _ = strconv.Atoi(Lookup(environment, "SLURM_NTASKS"))
	}
	c.Ranks = max(c.Ranks, 0)
	return c, true
}
