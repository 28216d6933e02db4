// Package jobenv reads a process's rank and job from its launcher's variables.
package jobenv

import (
	"slices"
	"strconv"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

// launchers are innermost first: mpirun's children inherit the rank that Slurm gave its daemon.
var launchers = []launcher{
	{"RANK", []string{"WORLD_SIZE"}, "TORCHELASTIC_RUN_ID"},
	{"OMPI_COMM_WORLD_RANK", []string{"OMPI_COMM_WORLD_SIZE"}, ""},
	{"MV2_COMM_WORLD_RANK", []string{"MV2_COMM_WORLD_SIZE"}, ""},
	{"MVP_COMM_WORLD_RANK", []string{"MVP_COMM_WORLD_SIZE"}, ""},
	{"PMIX_RANK", slurmSizes, ""},
	{"PMI_RANK", []string{"PMI_SIZE"}, ""},
	{"PMI_ID", nil, ""},
	{"PALS_RANKID", nil, ""},
	{"FLUX_TASK_RANK", []string{"FLUX_JOB_SIZE"}, ""},
	{"SLURM_PROCID", slurmSizes, ""},
}

type launcher struct {
	rank   string
	sizes  []string
	onlyIf string
}

var slurmSizes = []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}

// The scheduler's number comes first, since that is the one a user has.
var (
	schedulerJobs = []string{"SLURM_JOB_ID", "FLUX_JOB_ID", "PBS_JOBID", "LSB_JOBID"}
	launcherJobs  = []string{"TORCHELASTIC_RUN_ID", "OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE", "PALS_APID"}
	localRanks    = []string{"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"}
)

const slurmStep, slurmBatch = "SLURM_STEP_ID", "ENVIRONMENT=BATCH"

// Keep returns the launcher and cache settings among NAME=value entries.
// Nothing else of an environment may enter a trace.
func Keep(environment []string) (kept []string) {
	names := slices.Concat(schedulerJobs, launcherJobs, localRanks, []string{slurmStep})
	for _, launcher := range launchers {
		names = append(append(names, launcher.rank), launcher.sizes...)
	}
	const longestEntry, mostEntries = 512, 256
	for _, entry := range environment {
		name, _, _ := strings.Cut(entry, "=")
		wanted := slices.Contains(names, name) || entry == slurmBatch || middleware.IsSetting(name)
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

func launcherOf(environment []string) (_ *launcher, rank int) {
	for i, l := range launchers {
		rank, err := strconv.Atoi(Lookup(environment, l.rank))
		// A batch script has a task number too.
		isScript := l.rank == "SLURM_PROCID" && Lookup(environment, slurmStep) == "" && slices.Contains(environment, slurmBatch)
		if err == nil && rank >= 0 && !isScript && (l.onlyIf == "" || Lookup(environment, l.onlyIf) != "") {
			return &launchers[i], rank
		}
	}
	return nil, 0
}

// Rank returns the rank, or nil.
func Rank(environment []string) *int {
	if l, rank := launcherOf(environment); l != nil {
		return &rank
	}
	return nil
}

// MostRanks bounds what a job can claim to have.
const MostRanks = 1 << 20

// Size returns the number of ranks in a rank's job, or 0.
func Size(environment []string) int {
	if l, rank := launcherOf(environment); l != nil {
		for _, name := range l.sizes {
			if size, err := strconv.Atoi(Lookup(environment, name)); err == nil && rank < size && size <= MostRanks {
				return size
			}
		}
	}
	return 0
}

// Launch is equal for the ranks of one mpirun, and empty for any other process. Under
// Slurm, those on mpirun's own node are in the batch script and the others in a step.
func Launch(environment []string) string {
	if Lookup(environment, "OMPI_COMM_WORLD_RANK") == "" || Lookup(environment, "SLURM_JOB_ID") == "" || Lookup(environment, "PMIX_NAMESPACE") == "" {
		return ""
	}
	return Lookup(environment, "SLURM_JOB_ID") + " " + Lookup(environment, "PMIX_NAMESPACE")
}

// JobVariables are those that IsIn looks at.
func JobVariables() []string { return slices.Concat(schedulerJobs, launcherJobs) }

// IsIn reports whether a process is in the job that a user has named.
func IsIn(environment []string, job string) bool {
	value := func(name string) string { return Lookup(environment, name) }
	if strings.Contains(value("SLURM_SCRIPT_CONTEXT"), "log_slurm") && Rank(environment) == nil {
		return false // the site's prolog or epilog, as in epilog_slurmd
	}
	step := "." + value(slurmStep)
	if step == "." {
		step = ".batch"
	}
	for _, slurmJob := range []string{value("SLURM_JOB_ID"), value("SLURM_ARRAY_JOB_ID") + "_" + value("SLURM_ARRAY_TASK_ID")} {
		if slurmJob != "" && slurmJob != "_" && (job == slurmJob || job == slurmJob+step) {
			return true
		}
	}
	// PBS has 123.server.domain, of which qstat shows a part.
	return strings.HasPrefix(value("PBS_JOBID"), job+".") || slices.ContainsFunc(JobVariables(), func(name string) bool { return value(name) == job })
}

// Job returns the job, with its step under Slurm, or "".
func Job(environment []string) string {
	for _, name := range JobVariables() {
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
