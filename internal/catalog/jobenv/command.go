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
	Launcher string // such as mpiexec
	Ranks    int    // 0 if that is not known
	// Program is the index of the ranks' own command, or the length of the line if that is not clear.
	Program int
}

// StartsElsewhere reports whether a daemon starts all the ranks, so that none descends from the launcher.
func (c Command) StartsElsewhere() bool { return programs[c.Launcher] == startsElsewhere }

// ParseCommand recognises a launcher's command line, which must not be empty. Environment is what the launcher
// inherits. It looks in PATH to tell the ranks' program from the value of an option that it does not know.
func ParseCommand(args, environment []string) (c Command, isLauncher bool) {
	name := programName(filepath.Base(args[0]))
	if role := programs[name]; role != startsHere && role != startsElsewhere {
		return Command{}, false
	}
	c = Command{Launcher: name, Program: len(args)}
	var counts counts
	mayBeValue := false // of an option that is not known here
	for i := 1; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			if !mayBeValue || isProgram(args[i]) {
				c.Program = i
				break
			}
			mayBeValue = false
			continue
		}

		option, value, hasValue := splitOption(args[i])
		if slices.Contains(queryOptions, option) {
			return Command{}, false
		}
		count := counts.setBy(name, option)
		values := valuesAfter(option)
		if count != nil {
			values = 1
		}
		mayBeValue = !hasValue && values == 0
		if !hasValue && i+values < len(args) {
			i += values
			value = args[i]
		}
		if count != nil {
			*count, _ = strconv.Atoi(value)
		}
	}
	c.Ranks = counts.total(environment)
	return c, true
}

func isProgram(word string) bool {
	_, err := exec.LookPath(word)
	return err == nil
}

// splitOption takes a word such as -n, -n4 or --ntasks=4.
func splitOption(word string) (option, value string, hasValue bool) {
	option, value, hasValue = strings.Cut(strings.TrimLeft(word, "-"), "=")
	if letter := strings.TrimRight(option, "0123456789"); len(letter) == 1 && letter != option {
		return letter, option[1:], true
	}
	return option, value, hasValue
}

// valuesAfter counts the words that are known to follow an option that counts nothing.
func valuesAfter(option string) int {
	switch {
	case slices.Contains(optionsWithTwoValues, option):
		return 2
	case slices.Contains(optionsWithOneValue, option):
		return 1
	}
	return 0
}

// counts are what a command line says of the job's size. Each is 0 if it is not given.
type counts struct{ ranks, nodes, perNode int }

// setBy returns the count that an option of a launcher sets, or nil.
func (c *counts) setBy(launcher, option string) *int {
	isSrunsN := launcher == "srun" && option == "N" // mpirun's is something else
	switch {
	case slices.Contains(rankOptions, option):
		return &c.ranks
	case slices.Contains(nodeOptions, option) || isSrunsN:
		return &c.nodes
	case slices.Contains(perNodeOptions, option):
		return &c.perNode
	}
	return nil
}

// total returns the number of ranks, or 0.
func (c *counts) total(environment []string) int {
	isPlausible := func(n int) bool { return 0 < n && n <= MaxRanks }
	switch {
	case c.ranks > 0:
		return c.ranks
	case isPlausible(c.nodes) && isPlausible(c.perNode):
		return c.nodes * c.perNode
	case c.nodes == 0 && c.perNode == 0: // it takes the whole allocation
		tasks, _ := strconv.Atoi(Lookup(environment, slurmTasks))
		return max(tasks, 0)
	}
	return 0
}
