package jobenv

import (
	"slices"
	"strings"
	"testing"
)

func TestRankAndJob(t *testing.T) {
	const none = -1
	for variables, want := range map[string]struct {
		rank int
		job  string
	}{
		"":       {none, ""},
		"RANK=4": {none, ""},
		"RANK=4 TORCHELASTIC_RUN_ID=none SLURM_PROCID=0":                        {4, ""},
		"OMPI_COMM_WORLD_RANK=3 PMIX_RANK=3 PMIX_NAMESPACE=prterun-n1-7@1":      {3, "prterun-n1-7@1"},
		"OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=0 SLURM_JOB_ID=88 SLURM_STEP_ID=2": {3, "88.2"},
		"PMI_ID=5 PBS_JOBID=12.head":                                            {5, "12.head"},
		"MV2_COMM_WORLD_RANK=0 LSB_JOBID=6":                                     {0, "6"},
		"PALS_RANKID=9 PALS_APID=ab":                                            {9, "ab"},
		"FLUX_TASK_RANK=1 FLUX_JOB_ID=f2":                                       {1, "f2"},
		"PMI_RANK=x PMIX_RANK=-1 SLURM_PROCID=2":                                {2, ""},
	} {
		environment, rank := Keep(strings.Fields(variables)), none
		if r := Rank(environment); r != nil {
			rank = *r
		}
		if job := Job(environment); rank != want.rank || job != want.job {
			t.Errorf("%q gives rank %d of job %q", variables, rank, job)
		}
	}
}

func TestSecretsAreNotKept(t *testing.T) {
	got := Keep([]string{"AWS_SECRET_ACCESS_KEY=x", "SLURM_JWT=x", "PMIX_SERVER_URI=x", "UCX_RCACHE_MAX_SIZE=1G", "PMI_RANK=1"})
	if !slices.Equal(got, []string{"UCX_RCACHE_MAX_SIZE=1G", "PMI_RANK=1"}) {
		t.Errorf("got %q", got)
	}
}
