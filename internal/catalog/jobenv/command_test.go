package jobenv

import (
	"strings"
	"testing"
)

func TestLaunchersCommandLines(t *testing.T) {
	// The bar is where the ranks' command starts. sh stands for any word that is also a program's name.
	for line, ranks := range map[string]int{
		"srun -n4 | sh -n 9":                              4,
		"srun -N 2 --ntasks-per-node=8 | ./elsewhere":     16,
		"srun -N2 | sh":                                   0,
		"srun --exclusive -p sh -t 10 | sh":               7,
		"mpirun -np 3 --map-by sh --mca plm sh | sh -V":   3,
		"mpirun -N 2 -n 6 --hostfile nodes | ./elsewhere": 6,
		"/bin/mpiexec.hydra -genv SHELL sh -n 2 | sh":     2,
		"mpirun -np |":                                    7,
	} {
		before, after, _ := strings.Cut(line, "|")
		c, isLauncher := ParseCommand(strings.Fields(before+after), []string{"SLURM_NTASKS=7"})
		if !isLauncher || c.Ranks != ranks || c.Program != len(strings.Fields(before)) {
			t.Errorf("%s: got %+v", line, c)
		}
	}
	for _, line := range []string{"sh -n 4", "mpirun --version"} {
		if _, isLauncher := ParseCommand(strings.Fields(line), nil); isLauncher {
			t.Errorf("%s starts no ranks", line)
		}
	}
}
