package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const reusedPID = 5000 // as in churn.c

// order has the churn workload do something, and returns its tally.
func (c *child) order(words ...any) truth {
	c.t.Helper()
	c.send(fmt.Sprintln(words...))
	return readTruth(c)
}

// openFiles returns what a process's descriptors lead to.
func openFiles(pid int) (targets []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

func TestTenThousandShortProcesses(t *testing.T) {
	const warmUp, total = 3000, 10000
	job := traced(t, fixture("churn")).start()
	parent, tracer := job.order().pid, job.Process.Pid
	descriptors := len(openFiles(tracer))
	peakKiB := func() int { return must(strconv.Atoi(statusField(tracer, "VmHWM"))) }
	job.order("brood", warmUp)
	warm := peakKiB()
	job.order("brood", total-warmUp)
	// Each process that is kept takes over 8 KiB.
	if growth := peakKiB() - warm; growth > 4*(total-warmUp) {
		t.Errorf("mrtrace took %d KiB after %d processes, and %d more after %d", warm, warmUp, growth, total)
	}
	eventually(t, "the descriptors to be closed", func() bool { return len(openFiles(tracer)) < descriptors+10 })
	job.finish(0)
	wantText(t, job.errors(), "more processes like pid")

	r, children := job.report(), 0
	for _, p := range r.Processes[1:] {
		if u := p.Kinds["mr"]; u.Acquired != 2 || u.Released != 1 || u.LiveBytes != 8192 || u.Watched != "probes" {
			t.Fatalf("child %d has %+v", p.PID, u)
		}
		children++
	}
	if children != total || r.Processes[0].PID != parent || r.LostEvents != 0 || r.CutStacks != 0 {
		t.Errorf("the report has %d children, and warns %q", children, r.Warnings)
	}
	wantQuiet(t, r, analyzer.Leak)
}

// pidNamespace returns the start of a command that runs in a new one, where pids can be chosen.
func pidNamespace(t *testing.T) (enter []string) {
	testenv.Need(t, "unshare", "nsenter")
	first := command(t, "unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", "echo; read _").start()
	first.line()
	return []string{"nsenter", "--pid", "--mount", "--target", fmt.Sprint(childrenOf(first.Process.Pid)[0])}
}

// Only a raw clone can choose its pid, and only the guardian can hold the child of that.
func TestReusedPids(t *testing.T) {
	const children = 40
	enter, path := pidNamespace(t), filepath.Join(t.TempDir(), "job.mrt")
	job := command(t, append(enter, fixture("mrtrace"), "run", "--no-preload", "-o", path, fixture("churn"))...).start()
	job.trace = path
	job.order("reuse", children)
	job.finish(0)
	r := job.report()
	for i, p := range r.Processes[1:] {
		if u := p.Kinds["mr"]; p.PID != reusedPID || u.Acquired != int64(i+1) || u.Live != int64(i+1) || u.Watched != "probes" {
			t.Errorf("child %d has pid %d and %+v", i+1, p.PID, u)
		}
	}
	if len(r.Processes) != 1+children {
		t.Errorf("got %d processes", len(r.Processes))
	}
}

func TestTheChildOfARawCloneHasAGap(t *testing.T) {
	enter, path := pidNamespace(t), filepath.Join(t.TempDir(), "job.mrt")
	job := command(t, append(enter, fixture("mrtrace"), "run", "-o", path, fixture("churn"))...).start()
	job.trace = path
	job.order("reuse", 1)
	job.finish(0)
	wantText(t, fmt.Sprint(job.report().Warnings), "went unseen just after it was forked")
}

func TestAStrangerWithAReusedPidIsLeftAlone(t *testing.T) {
	enter, path, ready := pidNamespace(t), filepath.Join(t.TempDir(), "job.mrt"), filepath.Join(t.TempDir(), "ready")
	inside := func(args ...string) *child { return command(t, slices.Concat(enter, args)...).start() }
	job := inside(fixture("churn"))
	tracer := inside(fixture("mrtrace"), "attach", "-o", path, "--ready-file", ready, "-p", fmt.Sprint(job.order().pid))
	tracer.trace = path
	eventually(t, "the ready file", func() bool { return exists(ready) })

	// By the time that mrtrace reads of the child, its pid is the stranger's.
	mrtrace := childrenOf(tracer.Process.Pid)[0]
	pause(t, mrtrace)
	job.order("reuse", 1)
	stranger := inside(fixture("churn"), fixture("interactive"))
	stranger.order("a")
	outside := childrenOf(childrenOf(stranger.Process.Pid)[0])[0]
	before := verbsCode(t, outside)
	eventually(t, "nsenter to stop with its child", func() bool { return state(tracer.Process.Pid) == "T" })
	_ = syscall.Kill(-tracer.Process.Pid, syscall.SIGCONT)
	eventually(t, "the child's exit", func() bool { return len(records[trace.Exit](path)) > 0 })
	if stranger.order("aaa").pid != reusedPID || !slices.Equal(before, verbsCode(t, outside)) {
		t.Error("the stranger has another pid, or a breakpoint")
	}
	job.finish(0)
	tracer.finish(0)
	if r := tracer.report(); len(r.Processes) != 2 || r.Processes[1].Command != "churn" || r.Processes[1].Kinds["mr"].PeakBytes > 4096 {
		t.Errorf("got %+v", r.Processes)
	}
}

func TestExecFromAThread(t *testing.T) {
	const execs = 100
	job := traced(t, fixture("churn")).start()
	tr := job.order("execs", execs)
	job.finish(0)
	r := job.report()
	for i, p := range r.Processes {
		if u := p.Kinds["mr"]; p.PID != tr.pid || u.Acquired != 1 || u.Watched != "probes" {
			t.Errorf("program %d has pid %d and %+v", i, p.PID, u)
		}
	}
	if tr.check(t, r); len(r.Processes) != execs+1 {
		t.Errorf("got %d programs", len(r.Processes))
	}
}

func TestThreadsThatDieInsideACall(t *testing.T) {
	// What a thread allocates in a call that never returns has a cut stack.
	args := []string{"--no-preload", fixture("churn")}
	if isOrdinaryUser(t) {
		args = args[1:]
	}
	job := traced(t, args...).start()
	tr := job.order("die", 2200) // more than the programs have room for at once
	job.finish(0)
	tr.check(t, job.report())
}

var swapped = []string{"first", "second"}

func copySwapped(t *testing.T, which int, path string) {
	if err := os.WriteFile(path, must(os.ReadFile(fixture("lib"+swapped[which]+".so"))), 0o644); err != nil {
		t.Fatal(err)
	}
}

// load has churn replace its library, which then registers a size of its own.
func (c *child) load(path string, which int) (address string) {
	c.t.Helper()
	c.send(fmt.Sprintln("load", 1+which, path))
	address = c.line()
	readTruth(c)
	return address
}

// wantSwappedNames returns how many regions have their library's names. None may have the other's.
func wantSwappedNames(t *testing.T, tracer *child) (named int64) {
	t.Helper()
	for _, site := range tracer.sitesAt(analyzer.AtEnd) {
		if site.Kind != "mr" {
			continue
		}
		var functions []string
		for _, frame := range site.Stack {
			functions = append(functions, frame.Function)
		}
		if len(functions) < 3 || functions[1] == "" || functions[2] == "" {
			continue
		}
		name := swapped[site.InUse.Bytes/site.InUse.Count-1]
		if want := "ibv_reg_mr in_" + name + " swapped_register load main"; !strings.HasPrefix(strings.Join(functions, " "), want) ||
			strings.HasPrefix(site.Stack[1].Module, "lib") && !strings.HasPrefix(site.Stack[1].Module, "lib"+name) || site.InUse.Bytes%site.InUse.Count != 0 {
			t.Fatalf("%+v of lib%s.so has the stack %q, in %s", site.InUse, name, functions, site.Stack[1].Module)
		}
		named += site.InUse.Count
	}
	return named
}

func TestAnotherLibraryAtTheSameAddress(t *testing.T) {
	const loads = 20
	swap := func(job *child, count int) {
		addresses := map[string]bool{}
		for i := range count {
			addresses[job.load(fixture("lib"+swapped[i%2]+".so"), i%2)] = true
		}
		if len(addresses) != 1 {
			job.t.Fatalf("the libraries were at %v", addresses)
		}
	}
	t.Run("held", func(t *testing.T) {
		job := traced(t, fixture("churn")).start()
		swap(job, loads)
		job.finish(0)
		if named := wantSwappedNames(t, job); named != loads {
			t.Errorf("%d of %d regions have names", named, loads)
		}
	})
	t.Run("before mrtrace can look", func(t *testing.T) {
		job := command(t, fixture("churn")).start()
		job.order()
		tracer := attach(job)
		tracer.pause()
		swap(job, 2)
		tracer.resume()
		r := tracer.detach()
		if named := wantSwappedNames(t, tracer); named != 1 || regions(t, r, job.Process.Pid).Acquired != 2 {
			t.Errorf("only the second library could be read, and %d regions have names", named)
		}
		wantText(t, fmt.Sprint(r.Warnings), "gone before mrtrace could look")
	})
	for name, isHeld := range map[string]bool{"rewritten in place": true, "rewritten before mrtrace can look": false} {
		t.Run(name, func(t *testing.T) {
			job, path := traced(t, fixture("churn")), filepath.Join(openFolder(t), "plugin.so")
			tracer := job
			if isHeld {
				job.start()
			} else {
				job = command(t, fixture("churn")).start()
				job.order()
				tracer = attach(job)
				tracer.pause()
			}
			for which := range swapped {
				copySwapped(t, which, path)
				job.load(path, which)
				job.load(fixture("libsecond.so"), 1)
				time.Sleep(50 * time.Millisecond) // a file's time is coarse
			}
			if tracer.resume(); !isHeld {
				tracer.detach()
			}
			if job.finish(0); wantSwappedNames(t, tracer) < 1 {
				t.Error("the last library could be read, and has no names")
			}
		})
	}
}

func TestFilesThatAreNoLongerMappedAreClosed(t *testing.T) {
	const files, mostOpen = 300, 150
	folder, job := t.TempDir(), traced(t, fixture("churn")).start()
	path := func(i int) string { return fmt.Sprintf("%s/lib%s-%d.so", folder, swapped[i%2], i) }
	stillOpen := func() int {
		return len(slices.DeleteFunc(openFiles(job.Process.Pid), func(target string) bool { return !strings.HasPrefix(target, folder) }))
	}
	for i := range files {
		copySwapped(t, i%2, path(i))
		job.load(path(i), i%2)
	}
	eventually(t, "old files to be closed", func() bool { return stillOpen() < mostOpen })
	job.load(path(0), 0)
	for i := range files {
		_ = os.Remove(path(i))
	}
	eventually(t, "deleted files to be closed", func() bool { return stillOpen() == 1 })
	job.finish(0)
	if named := wantSwappedNames(t, job); named != files+1 {
		t.Errorf("%d of %d regions have names", named, files+1)
	}
}

func TestTwoTracersOnOneJob(t *testing.T) {
	t.Run("one inside the other", func(t *testing.T) {
		inner := filepath.Join(t.TempDir(), "inner.mrt")
		job := traced(t, fixture("mrtrace"), "run", "-o", inner, fixture("interactive")).start()
		job.order()
		// The outer one has given up holding this process.
		eventually(t, "the outer one's probes", func() bool { return len(records[trace.Library](job.trace)) > 0 })
		tr := job.order("aaar")
		job.finish(0)
		tr.checkLive(t, regions(t, job.report(), tr.pid))
		job.trace = inner
		tr.check(t, job.report())
	})
	t.Run("while others come and go", func(t *testing.T) {
		job := traced(t, fixture("interactive")).start()
		target := &child{Cmd: &exec.Cmd{Process: must(os.FindProcess(job.order("a").pid))}, t: t}
		leaving, killed := attach(target), attach(target)
		job.order("aaar")
		_ = killed.Process.Kill()
		_ = killed.Wait()
		tr := job.order("aar")
		if u := regions(t, leaving.detach(), tr.pid); u.Acquired != 5 || u.Released != 2 || u.Watched != "probes" {
			t.Errorf("five regions were made and two released while it was attached; got %+v", u)
		}
		tr = job.order("aar")
		job.finish(0)
		tr.check(t, job.report())
	})
}
