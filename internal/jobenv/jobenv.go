// Package jobenv reads a process's rank and job from its launcher's variables.
package jobenv

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/middleware"
)

// launchers are innermost first: mpirun's children inherit the rank that Slurm gave its daemon.
var launchers = []struct {
	rank   string
	onlyIf string
}{
	{"RANK", "TORCHELASTIC_RUN_ID"},
	{"OMPI_COMM_WORLD_RANK", ""},
	{"MV2_COMM_WORLD_RANK", ""},
	{"MVP_COMM_WORLD_RANK", ""},
	{"PMIX_RANK", ""},
	{"PMI_RANK", ""},
	{"PMI_ID", ""},
	{"PALS_RANKID", ""},
	{"FLUX_TASK_RANK", ""},
	{"SLURM_PROCID", ""},
}

// The scheduler's number comes first, since that is the one a user has.
var (
	schedulerJobs = []string{"SLURM_JOB_ID", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID"}
	launcherJobs  = []string{"TORCHELASTIC_RUN_ID", "OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE", "PALS_APID"}
	sizes         = []string{"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_NTASKS"}
	localRanks    = []string{"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"}
)

const slurmStep = "SLURM_STEP_ID"

// Keep returns the launcher and cache settings among NAME=value entries.
// Nothing else of an environment may enter a trace.
func Keep(environment []string) (kept []string) {
	names := slices.Concat(schedulerJobs, launcherJobs, sizes, localRanks, []string{slurmStep})
	for _, launcher := range launchers {
		names = append(names, launcher.rank)
	}
	const longestEntry, mostEntries = 512, 256
	for _, entry := range environment {
		name, _, _ := strings.Cut(entry, "=")
		wanted := slices.Contains(names, name) || middleware.IsSetting(name)
		if wanted && len(entry) <= longestEntry && len(kept) < mostEntries {
			kept = append(kept, entry)
		}
	}
	return kept
}

// Lookup returns a variable's value, or "".
func Lookup(environment []string, name string) string {
	for _, entry := range environment {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// Rank returns the rank, or nil.
func Rank(environment []string) *int {
	for _, launcher := range launchers {
		rank, err := strconv.Atoi(Lookup(environment, launcher.rank))
		if err == nil && rank >= 0 && (launcher.onlyIf == "" || Lookup(environment, launcher.onlyIf) != "") {
			return &rank
		}
	}
	return nil
}

// Job returns the job, with its step under Slurm, or "".
func Job(environment []string) string {
	for _, name := range slices.Concat(schedulerJobs, launcherJobs) {
		job := Lookup(environment, name)
		if job == "" || job == "none" { // torchrun's default
			continue
		}
		if step := Lookup(environment, slurmStep); name == "SLURM_JOB_ID" && step != "" {
			return job + "." + step
		}
		return job
	}
	return ""
}
