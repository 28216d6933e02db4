package jobenv

import (
	"cmp"
	"slices"
	"strings"
)

// Job returns a process's job, with its step under Slurm as in "88.2", or "".
func Job(environment []string) string {
	const torchrunDefault = "none"
	for _, name := range jobVariables {
		job := Lookup(environment, name)
		if job == "" || job == torchrunDefault {
			continue
		}
		if step := Lookup(environment, slurmStep); name == slurmJob && step != "" {
			return job + "." + step
		}
		return job
	}
	return ""
}

// Launch is equal for the ranks of one mpirun of Open MPI under Slurm, and empty for any other process.
// Their Job differs: those on mpirun's own node are in the batch script, and the others in a step.
func Launch(environment []string) string {
	job := Lookup(environment, slurmJob)
	namespace := Lookup(environment, pmixNamespace)
	if job == "" || namespace == "" || Lookup(environment, openMPIRank) == "" {
		return ""
	}
	return job + " " + namespace
}

// JobVariables returns the names of the variables that can name a job.
func JobVariables() []string { return slices.Clone(jobVariables) }

// IsIn reports whether a process is in the job that a user has named.
// It needs the whole environment, not only what Keep leaves.
func IsIn(environment []string, job string) bool {
	if isSlurmPrologOrEpilog(environment) {
		return false
	}
	if slices.Contains(slurmNames(environment), job) {
		return true
	}
	if job == lsfElement(environment) && job != "" || isSameFluxJob(Lookup(environment, fluxJob), job) {
		return true
	}
	// PBS has 123.server.domain, of which qstat shows a part.
	if strings.HasPrefix(Lookup(environment, pbsJob), job+".") {
		return true
	}
	return slices.ContainsFunc(jobVariables, func(name string) bool { return Lookup(environment, name) == job })
}

// isSlurmPrologOrEpilog recognises the site's own scripts, by a context such as epilog_slurmd.
func isSlurmPrologOrEpilog(environment []string) bool {
	return strings.Contains(Lookup(environment, "SLURM_SCRIPT_CONTEXT"), "log_slurm") && Rank(environment) == nil
}

// slurmNames returns the ways to name a process's job or step under Slurm, such as 88, 88.batch, 80_8.2 and 87+1.
func slurmNames(environment []string) (names []string) {
	var jobs []string
	if job := Lookup(environment, slurmJob); job != "" {
		jobs = append(jobs, job)
	}
	array := Lookup(environment, "SLURM_ARRAY_JOB_ID")
	task := Lookup(environment, "SLURM_ARRAY_TASK_ID")
	if array != "" || task != "" {
		jobs = append(jobs, array+"_"+task)
	}
	jobs = append(jobs, heterogeneousNames(environment)...)

	step := cmp.Or(Lookup(environment, slurmStep), "batch")
	for _, job := range jobs {
		names = append(names, job, job+"."+step, job+"."+cmp.Or(slurmScriptSteps[step], step))
	}
	return names
}

// heterogeneousNames returns the number of a whole heterogeneous job, and the name of the process's component.
func heterogeneousNames(environment []string) []string {
	const component = "SLURM_JOB_ID_HET_GROUP_"
	leader := Lookup(environment, component+"0")
	if leader == "" {
		return nil
	}
	names := []string{leader}
	own := Lookup(environment, slurmJob)
	node := Lookup(environment, "SLURMD_NODENAME")
	for _, entry := range environment {
		name, job, _ := strings.Cut(entry, "=")
		group, isComponent := strings.CutPrefix(name, component)
		if !isComponent {
			continue
		}
		isIn := job == own
		// All the tasks of a step across components have the first one's number.
		nodes := Lookup(environment, "SLURM_JOB_NODELIST_HET_GROUP_"+group)
		if own == leader && node != "" && nodes != "" {
			isIn = listHasHost(nodes, node)
		}
		if isIn {
			names = append(names, leader+"+"+group, job)
		}
	}
	return names
}

// lsfElement returns the name of an element of an array, such as 5[3], or "".
func lsfElement(environment []string) string {
	index := Lookup(environment, "LSB_JOBINDEX")
	if index == "" || index == "0" {
		return ""
	}
	return Lookup(environment, lsfJob) + "[" + index + "]"
}
