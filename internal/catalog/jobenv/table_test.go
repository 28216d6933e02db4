package jobenv

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEveryVariableHasAProperName(t *testing.T) {
	proper := regexp.MustCompile(`^[A-Z]\w*$`)
	for _, name := range launcherVariables {
		if !proper.MatchString(name) {
			t.Errorf("%q is no variable's name", name)
		}
	}
}

func TestEveryLauncherGivesItsRankAndSize(t *testing.T) {
	for i, l := range launchers {
		environment := []string{l.rank + "=3"}
		if l.onlyIf != "" {
			environment = append(environment, l.onlyIf+"=x")
		}
		if found, rank := launcherOf(Keep(environment)); found != &launchers[i] || rank != 3 {
			t.Errorf("%q gives rank %d by %+v", environment, rank, found)
		}
		for _, name := range l.sizes {
			if size := Size(Keep(append(environment, name+"=8"))); size != 8 {
				t.Errorf("%s gives %d ranks", name, size)
			}
		}
	}
	if last := launchers[len(launchers)-1]; last.rank != slurmRank {
		t.Errorf("%s would lose to Slurm's task number: put it above that row", last.rank)
	}
}

func TestEveryJobVariableNamesAJob(t *testing.T) {
	for _, name := range jobVariables {
		environment := Keep([]string{name + "=42"})
		if Job(environment) != "42" || !IsIn(environment, "42") || IsIn(environment, "4") {
			t.Errorf("%s gives job %q", name, Job(environment))
		}
	}
}

func TestEveryProgramIsRecognised(t *testing.T) {
	for name, role := range programs {
		c, isLauncher := ParseCommand([]string{"/bin/" + name, "-n", "2", "./job"}, nil)
		if isLauncher != (role != daemon) || c.StartsElsewhere() != (role == startsElsewhere) {
			t.Errorf("%s is parsed as %+v", name, c)
		}
		if Rank(OfProgram(name, []string{"SLURM_PROCID=0"})) != nil {
			t.Errorf("%s is taken for a rank", name)
		}
	}
	if Rank(OfProgram("job", []string{"SLURM_PROCID=0"})) == nil {
		t.Error("another program loses its rank")
	}
}

func TestEveryOptionIsListedOnceAndBare(t *testing.T) {
	options := slices.Concat(
		rankOptions, nodeOptions, perNodeOptions, optionsWithOneValue, optionsWithTwoValues, queryOptions)
	for i, option := range options {
		if strings.HasPrefix(option, "-") || slices.Index(options, option) != i {
			t.Errorf("%q has a dash, or is listed twice", option)
		}
	}
}
