package jobenv

import (
	"slices"
	"strconv"
	"strings"
)

// MaxRanks bounds what a job can claim to have.
const MaxRanks = 1 << 20

// Rank returns a process's rank, or nil if it is no rank.
func Rank(environment []string) *int {
	if l, rank := launcherOf(environment); l != nil {
		return &rank
	}
	return nil
}

// Size returns the number of ranks in a rank's job, or 0 if that is not known.
func Size(environment []string) int {
	l, rank := launcherOf(environment)
	if l == nil {
		return 0
	}
	for _, name := range l.sizes {
		size, err := strconv.Atoi(Lookup(environment, name))
		if err == nil && rank < size && size <= MaxRanks {
			return size
		}
	}
	return 0
}

// launcherOf returns the launcher that gave a process its rank, or nil.
func launcherOf(environment []string) (_ *launcher, rank int) {
	for i := range launchers {
		if rank, found := launchers[i].rankIn(environment); found {
			return &launchers[i], rank
		}
	}
	return nil, 0
}

func (l *launcher) rankIn(environment []string) (rank int, found bool) {
	if l.onlyIf != "" && Lookup(environment, l.onlyIf) == "" {
		return 0, false
	}
	if l.rank == slurmRank && isSlurmScript(environment) { // which has a task number too
		return 0, false
	}
	rank, err := strconv.Atoi(Lookup(environment, l.rank))
	return rank, err == nil && rank >= 0
}

// isSlurmScript reports whether a process is in a batch script or in the shell of salloc, and not in a step of srun.
func isSlurmScript(environment []string) bool {
	step := Lookup(environment, slurmStep)
	return slurmScriptSteps[step] != "" || step == "" && slices.Contains(environment, slurmBatchEntry)
}

// OfProgram returns a program's environment, less Slurm's task number if it only starts ranks:
// mpirun has srun start a daemon on each node, and those tasks are no ranks. Command has no folder.
func OfProgram(command string, environment []string) []string {
	if _, startsRanks := programs[programName(command)]; !startsRanks {
		return environment
	}
	return slices.DeleteFunc(slices.Clone(environment), func(entry string) bool {
		return strings.HasPrefix(entry, slurmRank+"=")
	})
}

// programName returns a command's key in programs.
func programName(command string) string {
	name, _, _ := strings.Cut(command, ".")
	return name
}
