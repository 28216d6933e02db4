package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// cluster is a real Slurm with two nodes, which ends with the test.
type cluster struct {
	folder string
	pid    int // of a process in its namespaces
}

const jobOwner = 65534

func startCluster(t *testing.T) *cluster {
	testenv.Need(t, "slurmctld", "slurmd", "srun", "ip", "unshare", "nsenter", "setpriv")
	c := &cluster{folder: must(os.MkdirTemp("", "mrtrace-slurm-"))} // short, for Slurm's sockets
	t.Cleanup(func() { _ = os.RemoveAll(c.folder) })
	if err := os.Chmod(c.folder, 0o755); err != nil {
		t.Fatal(err)
	}
	writeFile(t, c.path("settings"), fmt.Sprintf("MRTRACE_ASK_CONTROLLER=yes\nMRTRACE=%s\nMRTRACE_STATE=%s\nlogger() { cat >>%s; }\n", fixture("mrtrace"), c.path("tracers"), c.path("system.log")))
	for _, script := range []string{"prolog", "epilog"} {
		writeFile(t, c.path(script), fmt.Sprintf("#!/bin/sh\nMRTRACE_SETTINGS=%s exec '%s' 2>>%s\n",
			c.path("settings"), filepath.Join(testenv.Root(), "packaging", "slurm", script), c.path(script+".log")))
	}
	daemons := command(t, "unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc",
		filepath.Join(testenv.Root(), "fixtures", "cluster"), c.folder).start()
	t.Cleanup(func() {
		for _, log := range must(filepath.Glob(c.path("*.log"))) {
			if t.Failed() {
				t.Logf("%s:\n%s", log, must(os.ReadFile(log)))
			}
		}
	})
	daemons.line()
	c.pid = daemons.Process.Pid
	eventually(t, "two idle nodes", func() bool {
		out, _ := c.command(t, "sinfo -h -o %D,%T").Output()
		return string(out) == "2,idle\n"
	})
	return c
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
}

func (c *cluster) path(name string) string { return filepath.Join(c.folder, name) }

// command runs on the head node. Its first words are given as one string.
func (c *cluster) command(t *testing.T, words string, args ...string) *child {
	enter := fmt.Sprintf("nsenter -t %d --net --uts --mount --pid=/proc/%[1]d/ns/pid_for_children --wd ", c.pid)
	return command(t, append(strings.Fields(enter+words), args...)...).with("SLURM_CONF=" + c.path("slurm.conf"))
}

// submit starts a job of four ranks, and returns its number once they all run. Rank 2 runs the given shape.
func (c *cluster) submit(t *testing.T, shape string) (job string) {
	started := t.TempDir()
	job = strings.TrimSpace(c.command(t, "sbatch --parsable -N2 --ntasks-per-node=2 -o /dev/null --wrap", fmt.Sprintf(
		`srun sh -c 'shape=pool; [ $SLURM_PROCID != 2 ] || shape=%s; : >%s/$SLURM_PROCID; exec %s $shape 2000'; sleep 600`, shape, started, fixture("shapes"))).run(0))
	eventually(t, "four ranks", func() bool { return len(must(os.ReadDir(started))) == 4 })
	return job
}

// asOwner runs a batch script as an ordinary user, in a folder of that user's.
func (c *cluster) asOwner(t *testing.T, folder, flags, script string) (job string) {
	return c.await(t, c.command(t, fmt.Sprintf("setpriv --reuid %d --regid %[1]d --clear-groups sbatch --parsable -N2 --ntasks-per-node=2 -o /dev/null -D %s %s --wrap",
		jobOwner, folder, flags), script).run(0))
}

// await takes what sbatch printed, and returns the job's number once it has succeeded and its epilogs are over.
func (c *cluster) await(t *testing.T, printed string) (job string) {
	job = strings.TrimSpace(printed)
	var state string
	eventually(t, "the job's end", func() bool {
		time.Sleep(200 * time.Millisecond)
		state = strings.TrimSpace(c.command(t, "squeue -h -t all -o %T -j", job).run(0))
		return !slices.Contains([]string{"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"}, state)
	})
	if state != "COMPLETED" {
		t.Fatalf("the job is %s", state)
	}
	return job
}

func reportOn(t *testing.T, path string) *analyzer.Report {
	t.Helper()
	return (&child{t: t, trace: path}).report()
}

// ranksOf lists a program's processes as "rank@host", in order.
func ranksOf(r *analyzer.Report, program string) (ranks []string) {
	for _, p := range r.Processes {
		if p.Command == program && p.Rank != nil {
			ranks = append(ranks, fmt.Sprintf("%d@%s", *p.Rank, p.Host))
		}
	}
	slices.Sort(ranks)
	return ranks
}

func wantFourRanksOnTwoNodes(t *testing.T, r *analyzer.Report, program string) {
	t.Helper()
	if got := ranksOf(r, program); !slices.Equal(got, []string{"0@node1", "1@node1", "2@node2", "3@node2"}) {
		t.Errorf("the ranks are %v", got)
	}
	if len(r.Jobs) != 1 || r.Jobs[0].Size != 4 || r.Jobs[0].Watched != 4 || !slices.Equal(r.Jobs[0].Hosts, []string{"node1", "node2"}) {
		t.Errorf("the jobs are %+v", r.Jobs)
	}
}

func TestSlurm(t *testing.T) {
	c := startCluster(t)
	mrtrace, shapes := fixture("mrtrace"), fixture("shapes")

	t.Run("attach on every node names the rank that leaks", func(t *testing.T) {
		job, other, traces := c.submit(t, "leak"), c.submit(t, "leak"), t.TempDir()+"/"
		defer c.command(t, "scancel", job, other).run(0)
		tracers := c.command(t, "sh -c", fmt.Sprintf("srun --overlap --jobid=%s -N $(squeue -hj %[1]s -o %%D) --ntasks-per-node=1 %s attach --job %[1]s -o %[3]s --duration 8s", job, mrtrace, traces))
		tracers.run(0)
		wantText(t, tracers.errors(), "task 1 on node2: LEAK", "Next: mrtrace report "+filepath.Clean(traces))
		r := reportOn(t, traces)
		wantFourRanksOnTwoNodes(t, r, "shapes")
		for _, p := range r.Processes {
			if id, _, _ := strings.Cut(p.Job, "."); id != job || !slices.Contains([]string{"shapes", "slurm_script", "srun"}, p.Command) {
				t.Errorf("traced %s of job %q", p.Command, p.Job)
			}
		}
		leaks := findings(r, analyzer.Leak)
		if len(leaks) != 1 || !slices.Equal(leaks[0].Ranks, []int{2}) || place(leaks[0]) != marked(t, "leak_always", "shapes.c", "leaks always") {
			t.Errorf("the leaks are %+v", leaks)
		}
		wantText(t, testenv.Output(t, mrtrace, "report", traces), "rank 2", "On node2.", "4 of 4 ranks watched on node1, node2")

		// Without -N, srun starts one task in all.
		tracers = c.command(t, "srun --overlap --ntasks-per-node=1 --jobid="+job, mrtrace, "attach", "--job", job, "-o", t.TempDir(), "--duration", "100ms")
		tracers.run(0)
		wantText(t, tracers.errors(), "2 of 4 ranks watched", fmt.Sprintf("--jobid=%s -N $(squeue -hj %[1]s -o %%D) --ntasks-per-node=1 mrtrace attach --job %[1]s -o traces/", job))
	})

	t.Run("attach ends with the ranks, though the script goes on", func(t *testing.T) {
		job, ready := c.submit(t, "pool"), t.TempDir()
		defer c.command(t, "scancel", job).run(0)
		start := func(selected string) *child {
			traces := t.TempDir()
			tracers := c.command(t, "srun --overlap -N2 --ntasks-per-node=1 --jobid="+job, "sh", "-c", `exec "$@" --ready-file `+ready+"/$SLURMD_NODENAME-"+selected, "sh",
				mrtrace, "attach", "--job", selected, "-o", traces).start()
			tracers.trace = traces
			return tracers
		}
		ofStep, ofJob := start(job+".0"), start(job)
		eventually(t, "four tracers", func() bool { return len(must(os.ReadDir(ready))) == 4 })
		c.command(t, "scancel --signal=TERM", job+".0").run(0)
		for _, tracers := range []*child{ofStep, ofJob} {
			tracers.finish(0)
			wantFourRanksOnTwoNodes(t, tracers.report(), "shapes")
		}
		if r := ofStep.report(); len(r.Processes) != 4 {
			t.Errorf("traced more than the step: %+v", r.Processes)
		}
	})

	t.Run("the components of a heterogeneous job", func(t *testing.T) {
		started := t.TempDir()
		rank := fmt.Sprintf(`sh -c ': >%s/$SLURMD_NODENAME; exec %s pool 2000'`, started, shapes)
		job := strings.TrimSpace(c.command(t, "sbatch --parsable -o /dev/null -n1 -w node1 --wrap",
			"srun "+rank+" : "+rank, ":", "-n1", "-w", "node2").run(0))
		defer c.command(t, "scancel", job).run(0)
		eventually(t, "two ranks", func() bool { return len(must(os.ReadDir(started))) == 2 })
		for name, want := range map[string]int{job: 2, job + "+0": 1, job + "+1": 1} {
			if listed := c.command(t, "", mrtrace, "ps", "--job", name).run(0); strings.Count(listed, "shapes") != want {
				t.Errorf("--job %s lists:\n%s", name, listed)
			}
		}
	})

	t.Run("Open MPI across the nodes", func(t *testing.T) {
		folder := t.TempDir()
		program, _ := buildWith(t, "openmpi5", folder)
		mpirun := filepath.Join(testenv.Conda(t, "openmpi5"), "bin", "mpirun") +
			" --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,tcp --mca mpi_yield_when_idle 1"
		script := fmt.Sprintf("%s %s run --no-probes -o traces/ -- %s 70", mpirun, mrtrace, program)
		c.await(t, c.command(t, "sbatch --parsable -N2 --ntasks-per-node=2 -o /dev/null -D "+folder+" --wrap", script).withRealVerbs().run(0))
		r := reportOn(t, filepath.Join(folder, "traces"))
		wantFourRanksOnTwoNodes(t, r, "one-leaks")
		if leaks := findings(r, analyzer.Leak); len(leaks) != 1 || !slices.Equal(leaks[0].Ranks, []int{1}) {
			t.Errorf("the leaks are %+v", leaks)
		}
	})

	t.Run("a tracer for each rank", func(t *testing.T) {
		traces := t.TempDir() + "/"
		job := c.command(t, "srun -N2 --ntasks-per-node=2", mrtrace, "run", "-o", traces, "--", shapes, "leak", "10", "1000")
		if out := job.run(0); strings.Count(out, "tally") != 4 || strings.Count(job.errors(), "Next:") != 1 {
			t.Errorf("the job printed %q", out)
		}
		r := reportOn(t, traces)
		wantFourRanksOnTwoNodes(t, r, "shapes")
		for _, p := range r.Processes {
			if got := p.Kinds["mr"].Acquired; got != 10 {
				t.Errorf("process %d on %s acquired %d regions", p.PID, p.Host, got)
			}
		}
	})

	t.Run("a tracer around srun says what to run instead", func(t *testing.T) {
		job := c.command(t, "", mrtrace, "run", "-o", t.TempDir(), "--", "srun", "-N2", "--ntasks-per-node=2", shapes, "leak", "1")
		job.run(0)
		wantText(t, job.errors(), "0 of 4 ranks watched", "srun -N2 --ntasks-per-node=2 mrtrace run -o traces/ -- "+shapes+" leak 1")
	})

	t.Run("MPICH across the nodes", func(t *testing.T) {
		folder := t.TempDir()
		program, _ := buildWith(t, "mpich", folder)
		batch := func(flags, script string) (job, printed string) {
			job = c.await(t, c.command(t, "sbatch --parsable -N2 --ntasks-per-node=2 -o out -D "+folder+" "+flags+" --wrap", script).
				withRealVerbs().with("UCX_TLS=tcp,self").run(0))
			return job, string(must(os.ReadFile(filepath.Join(folder, "out"))))
		}

		// mpiexec has srun start its daemons, which are tasks and no ranks.
		job, _ := batch("--comment=mrtrace", "mpiexec.mpich -n 4 "+program+" 5")
		r := reportOn(t, filepath.Join(folder, "mrtrace-"+job))
		wantFourRanksOnTwoNodes(t, r, "one-leaks")
		for _, p := range r.Processes {
			if p.Command == "epilog" || p.Rank != nil && p.Command != "one-leaks" {
				t.Errorf("traced %s, with rank %v", p.Command, p.Rank)
			}
		}

		// As over ssh, the ranks on mpiexec's own node are its descendants.
		writeFile(t, filepath.Join(folder, "remote"), "#!/bin/sh\nhost=$1\nshift\nexec srun -N1 -n1 -w $host sh -c \"$*\"\n")
		mpiexec := "mpiexec.mpich -launcher rsh -launcher-exec ./remote -hosts node1:2,node2:2 -n 4"
		_, printed := batch("", fmt.Sprintf("%s run -- %s %s 1 && srun --mpi=pmi2 %[1]s run -o traces/ -- %[3]s 1", mrtrace, mpiexec, program))
		wantText(t, printed, "2 of 4 ranks watched", mpiexec+" mrtrace run -o traces/ -- "+program+" 1")
		wantFourRanksOnTwoNodes(t, reportOn(t, filepath.Join(folder, "traces")), "one-leaks")
	})

	t.Run("prolog and epilog", func(t *testing.T) {
		home := c.path("home")
		if err := os.Mkdir(home, 0o700); err != nil || os.Chown(home, jobOwner, jobOwner) != nil {
			t.Fatal("can't make the user's folder: ", err)
		}
		c.asOwner(t, home, "--comment=no-mrtrace", "srun true")
		if left := must(os.ReadDir(home)); len(left) > 0 {
			t.Errorf("a job that did not ask left %v", left)
		}

		traces := filepath.Join(home, "mrtrace-"+c.asOwner(t, home, "--comment=mrtrace", "srun "+shapes+" leak 40 50000"))
		r := reportOn(t, traces)
		wantFourRanksOnTwoNodes(t, r, "shapes")
		if !slices.ContainsFunc(r.Findings, func(f analyzer.Finding) bool { return place(f) == marked(t, "leak_always", "shapes.c", "leaks always") }) {
			t.Errorf("the findings are %+v", r.Findings)
		}
		for _, path := range append(must(filepath.Glob(traces+"/*")), traces) {
			if info := must(os.Stat(path)); info.Sys().(*syscall.Stat_t).Uid != jobOwner || !info.IsDir() && info.Mode() != 0o600 {
				t.Errorf("%s is user %d's, with mode %v", path, info.Sys().(*syscall.Stat_t).Uid, info.Mode())
			}
		}

		// Only root can write in this folder, so the tracer fails, and the job does not.
		if job := c.asOwner(t, c.folder, "--comment=mrtrace", "srun true"); len(must(filepath.Glob(c.path("mrtrace-"+job)))) > 0 {
			t.Error("the tracer wrote where the user can't")
		}
		wantText(t, string(must(os.ReadFile(c.path("system.log")))), "can't write "+c.path("mrtrace-"), "permission denied")
		if left := must(os.ReadDir(c.path("tracers"))); len(left) > 0 {
			t.Errorf("the epilog left %v", left)
		}
	})
}

// prologWith runs the prolog as a node's daemon would. Its tracer and squeue only note that they ran, and where.
func prologWith(t *testing.T, before string, variables ...string) (noted string) {
	folder := t.TempDir()
	for name, script := range map[string]string{"tracer": "cat /proc/self/cgroup", "squeue": "echo asked"} {
		writeFile(t, filepath.Join(folder, name), fmt.Sprintf("#!/bin/sh\n%s >>%s/noted\n", script, folder))
	}
	command(t, "sh", "-c", before+`exec "$0"`, filepath.Join(testenv.Root(), "packaging", "slurm", "prolog")).with(variables...).with(
		"PATH="+folder+":"+os.Getenv("PATH"), "MRTRACE=tracer", "MRTRACE_SETTINGS=/dev/null", "MRTRACE_STATE="+folder,
		"SLURM_JOB_ID=5", "SLURM_JOB_UID=0", "SLURM_JOB_WORK_DIR="+folder).run(0)
	text, _ := os.ReadFile(filepath.Join(folder, "noted"))
	return string(text)
}

func TestThePrologAsksTheControllerNothingByDefault(t *testing.T) {
	if noted := prologWith(t, ""); noted != "" {
		t.Errorf("got %q", noted)
	}
	wantText(t, prologWith(t, "", "MRTRACE_ASK_CONTROLLER=yes"), "asked")
}

// It makes the cgroup that PrologFlags=RunInJob would put the prolog in.
func testThePrologsTracerLeavesTheJobsCgroup(t *testing.T) {
	const enter = `top=/sys/fs/cgroup; [ -e $top/cgroup.procs ] || top=$top/memory
		mkdir -p $top/job_5/step_extern && echo 0 >$top/job_5/step_extern/cgroup.procs || exit 9;`
	if noted := prologWith(t, enter, "SLURM_JOB_COMMENT=mrtrace"); noted == "" || strings.Contains(noted, "job_5") {
		t.Errorf("the tracer is in %q", noted)
	}
}
