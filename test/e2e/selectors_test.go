package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// attachTo is attach with a selector.
func attachTo(t *testing.T, flags ...string) *child {
	t.Helper()
	path, ready := filepath.Join(t.TempDir(), "job.mrt"), filepath.Join(t.TempDir(), "ready")
	c := command(t, append([]string{fixture("mrtrace"), "attach", "-o", path, "--ready-file", ready}, flags...)...).start()
	c.trace = path
	eventually(t, "the ready file", func() bool {
		_, err := os.Stat(ready)
		return err == nil || state(c.Process.Pid) == "Z"
	})
	return c
}

// ask waits until an interactive workload has done as it is told.
func (c *child) ask(commands string) *child {
	c.t.Helper()
	c.send(commands + "\n")
	c.line()
	return c
}

func wantExactly(t *testing.T, r *analyzer.Report, processes ...*child) {
	t.Helper()
	var got, want []int
	for _, p := range r.Processes {
		got = append(got, p.PID)
	}
	for _, p := range processes {
		want = append(want, p.Process.Pid)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("traced %v, want %v", got, want)
	}
}

func TestJobsOfEachScheduler(t *testing.T) {
	for _, c := range []struct{ name, job, member, stranger string }{
		{"PBS", "#", "PBS_JOBID=#.server.example PMI_RANK=3", "PBS_JOBID=#1.server.example"},
		{"PBS array", "#[4]", "PBS_JOBID=#[4].server PALS_RANKID=3", "PBS_JOBID=#[5].server"},
		{"LSF", "#", "LSB_JOBID=# OMPI_COMM_WORLD_RANK=3", "LSB_JOBID=1#"},
		{"Flux", "ƒ#", "FLUX_JOB_ID=ƒ# FLUX_TASK_RANK=3", "MY_FLUX_JOB_ID=ƒ#"},
		{"PMIx", "prterun-#@1", "PMIX_NAMESPACE=prterun-#@1 PMIX_RANK=3", "PMIX_NAMESPACE=prterun-#@11"},
		{"Slurm array", "#_2", "SLURM_JOB_ID=#9 SLURM_ARRAY_JOB_ID=# SLURM_ARRAY_TASK_ID=2 SLURM_PROCID=3", "SLURM_JOB_ID=#8 SLURM_ARRAY_JOB_ID=# SLURM_ARRAY_TASK_ID=1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			unique := strings.NewReplacer("#", rand.Text()).Replace
			member := command(t, fixture("interactive")).with(strings.Fields(unique(c.member))...).start().ask("")
			command(t, fixture("interactive")).with(strings.Fields(unique(c.stranger))...).start().ask("")
			tracer := attachTo(t, "--job", unique(c.job))
			member.ask("aa").finish(0)
			tracer.finish(0) // with its last process
			r := tracer.report()
			wantExactly(t, r, member)
			if rank := r.Processes[0].Rank; rank == nil || *rank != 3 || regions(t, r, member.Process.Pid).Acquired != 2 {
				t.Errorf("got %+v", r.Processes)
			}
		})
	}
}

// namedCopy is a workload under a name that no other process has, and that the kernel cuts short.
func namedCopy(t *testing.T) (path, name string) {
	name = "solver-with-a-long-name-" + rand.Text()
	path = filepath.Join(t.TempDir(), name)
	testenv.Output(t, "cp", fixture("interactive"), path)
	return path, name
}

func TestLateRanksArePickedUp(t *testing.T) {
	for _, mode := range []string{"--require-probes", "--sample"} {
		for _, selector := range []string{"--job", "--name"} {
			t.Run(mode+selector, func(t *testing.T) {
				program, id := namedCopy(t)
				other, _ := namedCopy(t)
				tracer := attachTo(t, mode, selector, id, "--wait", "1m")
				command(t, other).start().ask("")
				var ranks []*child
				for i := range 2 {
					rank := command(t, program).with("LSB_JOBID="+id, fmt.Sprint("PMI_RANK=", i)).start().ask("")
					eventually(t, "the rank in the trace", func() bool {
						rank.ask("ar")
						time.Sleep(100 * time.Millisecond)
						r := reportOn(t, tracer.trace)
						return len(r.Processes) > i && (mode == "--sample" || r.Processes[i].Kinds["mr"].Acquired > 0)
					})
					ranks = append(ranks, rank)
				}
				r := tracer.detach()
				if wantExactly(t, r, ranks...); len(r.Jobs) != 1 || r.Jobs[0].Watched != 2 {
					t.Errorf("the jobs are %+v", r.Jobs)
				}
			})
		}
	}
}

func TestAnotherTracerIsNoRank(t *testing.T) {
	id := rand.Text()
	job := traced(t, "--sample", "--", fixture("interactive")).with("LSB_JOBID="+id, "PMI_RANK=0").start().ask("")
	if r := attachTo(t, "--job", id).detach(); len(r.Processes) != 1 || r.Processes[0].Command != "interactive" {
		t.Errorf("traced %+v", r.Processes)
	}
	job.finish(0)
}

func TestSelectorsThatMatchNothing(t *testing.T) {
	id := rand.Text()
	for flags, want := range map[string]string{
		"--job " + id:                            `has the job "` + id + `" in its environment (SLURM_JOB_ID, FLUX_JOB_ID, PBS_JOBID, LSB_JOBID`,
		"--name " + id:                           `has a command name that matches "` + id + `"`,
		"--job x" + id + " --name y":             `) and has a command name that matches "y"`,
		"--wait 200ms --job " + id:               `has the job "` + id + `"`,
		"--wait 200ms --sample --name " + id:     `matches "` + id + `"`,
		"--owner 65534:65534 --name " + id + "$": "no process of user 65534",
	} {
		folder := t.TempDir()
		c := command(t, append([]string{fixture("mrtrace"), "attach", "-o", folder}, strings.Fields(flags)...)...)
		c.run(1)
		if wantText(t, c.errors(), want); len(must(os.ReadDir(folder))) > 0 {
			t.Errorf("%s left a trace", flags)
		}
	}
}

func TestFilesThatAPathDoesNotReach(t *testing.T) {
	testenv.Need(t, "unshare")
	// inContainer runs what is in the folder $1/image from an overlay that only it can see, as pid 1.
	const inContainer = `cd "$1" && mkdir scratch root && mount -t tmpfs none scratch && mkdir scratch/upper scratch/work &&
		mount -t overlay -o lowerdir=image,upperdir=scratch/upper,workdir=scratch/work none root && LD_LIBRARY_PATH="$1/root" exec root/plugin`
	const plainly = `LD_LIBRARY_PATH="$1/image" exec "$1/image/plugin"`
	contained := []string{"unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", inContainer}
	for name, c := range map[string]struct {
		start  []string
		change string // what happens to the files once they are loaded
	}{
		"container": {contained, "true"},
		"deleted":   {[]string{"sh", "-c", plainly}, "rm *"},
		"replaced":  {[]string{"sh", "-c", plainly}, `for f in *; do rm $f && cp "$0" $f; done`},
	} {
		prepare := func(t *testing.T) (start []string, image string) {
			image = filepath.Join(t.TempDir(), "image")
			testenv.Output(t, "install", "-Dt", image, fixture("plugin"), fixture("libplugin.so"), fixture("sim/libibverbs.so.1"))
			return slices.Concat(c.start, []string{"sh", filepath.Dir(image)}), image
		}
		check := func(t *testing.T, tracer *child) {
			sites := slices.DeleteFunc(tracer.sites(), func(s analyzer.Site) bool { return len(s.Stack) == 0 })
			if len(sites) != 1 || len(sites[0].Stack) < 3 || sites[0].Acquired.Count != 2 ||
				frameAt(sites[0].Stack, 1) != marked(t, "plugin_step", "plugin.c", "registers in the library") ||
				frameAt(sites[0].Stack, 2) != marked(t, "main", "plugin.c", "calls the library") {
				t.Errorf("got %+v", sites)
			}
			if got := ranksOf(tracer.report(), "plugin"); len(got) != 1 || !strings.HasPrefix(got[0], "5@") {
				t.Errorf("the ranks are %v", got)
			}
		}
		t.Run("attach/"+name, func(t *testing.T) {
			start, image := prepare(t)
			id := rand.Text()
			job := command(t, start...).with("LSB_JOBID="+id, "PMI_RANK=5").start().ask("")
			testenv.Output(t, "sh", "-c", `cd "$1" && `+c.change, fixture("libmessages.so"), image)
			tracer := attachTo(t, "--job", id)
			job.ask("").ask("").finish(0)
			tracer.finish(0)
			check(t, tracer)
		})
		t.Run("run/"+name, func(t *testing.T) {
			start, image := prepare(t)
			job := traced(t, append([]string{"--", "env", "PMI_RANK=5"}, start...)...).start().ask("")
			testenv.Output(t, "sh", "-c", `cd "$1" && `+c.change, fixture("libmessages.so"), image)
			job.ask("").finish(0)
			check(t, job)
		})
	}
}
