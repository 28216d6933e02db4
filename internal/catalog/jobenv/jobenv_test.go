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
		"SLURM_PROCID=0 SLURM_JOB_ID=88 ENVIRONMENT=BATCH":                      {none, "88"},
		"SLURM_PROCID=0 SLURM_JOB_ID=88 SLURM_STEP_ID=4294967290":               {none, "88.4294967290"},
		"SLURM_PROCID=0 SLURM_JOB_ID=88 SLURM_STEP_ID=-5":                       {none, "88.-5"},
		"SLURM_PROCID=0 SLURM_JOB_ID=88 ENVIRONMENT=BATCH SLURM_STEP_ID=0":      {0, "88.0"},
		"RANK=5 MASTER_PORT=29500 LOCAL_RANK=1 SLURM_PROCID=0":                  {5, ""},
		"JOB_COMPLETION_INDEX=2":                                                {2, ""},
		"PMI_RANK=x PMIX_RANK=-1 SLURM_PROCID=2":                                {2, ""},
	} {
		environment := Keep(strings.Fields(variables))
		rank := none
		if r := Rank(environment); r != nil {
			rank = *r
		}
		if job := Job(environment); rank != want.rank || job != want.job {
			t.Errorf("%q gives rank %d of job %q", variables, rank, job)
		}
	}
}

func TestSecretsAreNotKept(t *testing.T) {
	got := Keep(strings.Fields("AWS_SECRET_ACCESS_KEY=x SLURM_JWT=x PMIX_SERVER_URI=x ENVIRONMENT=x =x " +
		"UCX_RCACHE_MAX_SIZE=1G PMI_RANK=1"))
	if !slices.Equal(got, []string{"UCX_RCACHE_MAX_SIZE=1G", "PMI_RANK=1"}) {
		t.Errorf("got %q", got)
	}
}

func TestSize(t *testing.T) {
	for variables, want := range map[string]int{
		"SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=8": 2,
		"SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=8": 8,
		"PMI_RANK=0 PMI_SIZE=2000000000":                       0,
		"PMI_ID=0 SLURM_PROCID=0 SLURM_NTASKS=8":               0,
		"PMI_SIZE=2":                                           0,
	} {
		if got := Size(strings.Fields(variables)); got != want {
			t.Errorf("%q gives %d ranks, want %d", variables, got, want)
		}
	}
}

func TestIsIn(t *testing.T) {
	const arrayTask = "SLURM_JOB_ID=88 SLURM_ARRAY_JOB_ID=80 SLURM_ARRAY_TASK_ID=8 SLURM_STEP_ID=2"
	for _, c := range []struct{ variables, in, notIn string }{
		{"SLURM_JOB_ID=88", "88 88.batch", "8 88.0 _ _.batch"},
		{arrayTask, "88 88.2 80_8 80_8.2", "80 80_9 88.batch 88.3"},
		{"SLURM_JOB_ID=88 SLURM_SCRIPT_CONTEXT=epilog_slurmd", "", "88"},
		{"SLURM_JOB_ID=88 SLURM_SCRIPT_CONTEXT=prolog_slurmd PMI_RANK=0", "88", ""},
		{"SLURM_JOB_ID=88 SLURM_STEP_ID=-5", "88 88.batch", "88.interactive 88.5"},
		{"SLURM_JOB_ID=88 SLURM_STEP_ID=4294967290", "88 88.interactive", "88.batch"},
		{"SLURM_JOB_ID=88 SLURM_STEP_ID=0 SLURM_JOB_ID_HET_GROUP_0=87 SLURM_JOB_ID_HET_GROUP_1=88", "87 88 87+1 87+1.0", "87+0 88+1"},
		{"LSB_JOBID=5 LSB_JOBINDEX=3", "5 5[3]", "5[4] 3"},
		{"LSB_JOBID=5 LSB_JOBINDEX=0", "5", "5[0]"},
		{"FLUX_JOB_ID=ƒuZZybuNNy", "fuZZybuNNy 6731191091817518 0x17e9fb8df16c2e 0017.e9fb.8df1.6c2e", "fuZZybuNNz f 0"},
		{"PBS_JOBID=123.head.example", "123 123.head 123.head.example", "12 123.h"},
	} {
		for _, job := range strings.Fields(c.in + " " + c.notIn) {
			want := slices.Contains(strings.Fields(c.in), job)
			if got := IsIn(strings.Fields(c.variables), job); got != want {
				t.Errorf("%q is in %s: got %t", c.variables, job, got)
			}
		}
	}
}

func TestOneLaunchSpansTheScriptAndAStep(t *testing.T) {
	launch := func(variables string) string { return Launch(strings.Fields("SLURM_JOB_ID=88 " + variables)) }
	here := launch("OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=a")
	if here == "" || here != launch("OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=a SLURM_STEP_ID=0") {
		t.Error("the ranks of one mpirun differ")
	}
	if here == launch("OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=b") || launch("PMIX_RANK=0 PMIX_NAMESPACE=a") != "" {
		t.Error("another launch is taken for it")
	}
}

func TestHostLists(t *testing.T) {
	const list = "gpu[01-04,09],login,rack[1-2]n[7-8]"
	for host, want := range map[string]bool{
		"gpu03": true, "gpu09": true, "login": true, "rack2n7": true,
		"gpu05": false, "gpu": false, "login1": false, "rack2n9": false, "09": false,
	} {
		if listHasHost(list, host) != want {
			t.Errorf("%s: want %t", host, want)
		}
	}
}
