package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func TestOnlyAProgramWithoutTheLibraryIsUnderPtrace(t *testing.T) {
	const show = `grep TracerPid /proc/self/status`
	testenv.Need(t, "python3", "busybox")
	spawn := fmt.Sprintf(`import os
os.waitpid(os.posix_spawnp("busybox", "busybox %s".split(), os.environ), 0)
os.system("%s")`, show, strings.Replace(show, "self", "$PPID", 1))
	job := traced(t, "sh", "-c", show+"; busybox "+show+`; python3 -c "$0"; env LD_DEBUG=unknown "$1" leak 3 0 >/dev/null 2>&1`, spawn, fixture("shapes"))
	var isHeld []bool
	for line := range strings.Lines(job.run(0)) {
		isHeld = append(isHeld, strings.Fields(line)[1] != "0")
	}
	if want := []bool{false, true, true, false}; !slices.Equal(isHeld, want) {
		t.Errorf("under ptrace: %v, want %v", isHeld, want)
	}
	r := job.report()
	if u := r.Processes[len(r.Processes)-1].Kinds["mr"]; u.Acquired < 3 || u.Watched != analyzer.WatchedProbes {
		t.Errorf("got %+v and %q", u, r.Warnings)
	}
}

func TestALoadThatFailsLeavesNoGap(t *testing.T) {
	testenv.Need(t, "python3")
	plugin := buildDetours(t, "-Dprintf=missing", fixture("sim/libibverbs.so.1"))
	job := traced(t, "python3", "-c", "import ctypes, sys\ntry: ctypes.CDLL(sys.argv[1])\nexcept OSError as e: print(e)", plugin)
	wantText(t, job.run(0), "undefined symbol")
	if found := gaps(job.report()); len(found) > 0 {
		t.Errorf("got %q", found)
	}
}

func TestADetourPastTheGateIsHeldOrOwnedUpTo(t *testing.T) {
	program, plugin := buildDetours(t), buildDetours(t, fixture("sim/libibverbs.so.1"))
	for way, hasGap := range map[string]bool{"namespace": false, "kill": false, "seccomp": true, "user": true} {
		job := traced(t, "--")
		runBesideUntraced(job, []string{program, way, plugin})
		if found := gaps(job.report()); len(found) > 0 != hasGap {
			t.Errorf("%s: got %q", way, found)
		}
	}
}

// breakOn starts gdb with a breakpoint on each byte that a probe has changed.
func breakOn(t *testing.T, pid int) *child {
	testenv.Need(t, "gdb")
	gdb := command(t, "gdb", "-nx", "-q", "-iex", "set debuginfod enabled off", "-p", fmt.Sprint(pid)).start()
	gdb.send("set breakpoint always-inserted on\nbreak *ibv_reg_mr\nbreak *ibv_dereg_mr\necho \\nready\\n\n")
	for {
		if strings.HasPrefix(gdb.line(), "ready") {
			return gdb
		}
	}
}

func TestADebuggersBreakpointDoesNoHarm(t *testing.T) {
	job := command(t, fixture("interactive")).start()
	pid := job.order().pid
	tracer := attach(job)
	job.order("ar")
	gdb := breakOn(t, pid)
	r := tracer.detach()
	gdb.send("delete\ndetach\n")
	gdb.finish(0)
	if tr := job.order("ar"); tr.acquired != 2 {
		t.Errorf("afterwards the job has %+v", tr)
	}
	wantText(t, fmt.Sprint(r.Warnings), "while a debugger was attached")
}

func TestProbesComeBackAfterADebuggerUnderRun(t *testing.T) {
	job := traced(t, fixture("interactive")).start()
	pid := job.order("a").pid
	probed := verbsCode(t, pid)
	gdb := breakOn(t, pid)
	gdb.send("delete\ndetach\n")
	gdb.finish(0)
	eventually(t, "the probes", func() bool { return slices.Equal(verbsCode(t, pid), probed) })
	job.order("a")
	job.finish(0)
	if u := regions(t, job.report(), pid); u.Acquired != 2 || u.Watched != analyzer.WatchedPartial {
		t.Errorf("got %+v", u)
	}
}

// startRanks starts copies of the interactive workload, and returns them with the flags that select them.
func startRanks(t *testing.T, count int, variables ...string) (ranks []*child, flags []string) {
	for range count {
		rank := command(t, fixture("interactive")).with(variables...).start()
		ranks = append(ranks, rank)
		flags = append(flags, "-p", fmt.Sprint(rank.order().pid))
	}
	return ranks, flags
}

// ownVerbs keeps shared probes from the processes of other tests.
func ownVerbs(t *testing.T) string {
	return "LD_LIBRARY_PATH=" + filepath.Dir(copyForAll(t, fixture("sim/libibverbs.so.1")))
}

func TestManyRanksShareProbes(t *testing.T) {
	library := ownVerbs(t)
	ranks, flags := startRanks(t, 20, library)
	strangers, _ := startRanks(t, 1, library)
	stranger := strangers[0]
	original := verbsCode(t, stranger.Process.Pid)
	tracer := attach(ranks[0], flags...)
	if slices.Equal(verbsCode(t, stranger.Process.Pid), original) {
		t.Error("the probes are not shared")
	}
	for _, rank := range append(ranks, stranger) {
		rank.order("aar")
	}
	var gdb *child
	if !inGuest {
		gdb = breakOn(t, stranger.Process.Pid)
	}

	r := tracer.detach()
	if len(r.Processes) != len(ranks) || len(gaps(r)) > 0 {
		t.Errorf("%d processes, with the warnings %q", len(r.Processes), r.Warnings)
	}
	for _, rank := range ranks {
		if u := regions(t, r, rank.Process.Pid); u.Acquired != 2 || u.Released != 1 {
			t.Errorf("got %+v", u)
		}
	}
	if gdb != nil {
		gdb.send("delete\ndetach\n")
		gdb.finish(0)
	}
	if stranger.order("ar"); !slices.Equal(verbsCode(t, stranger.Process.Pid), original) {
		t.Error("the stranger's code is changed")
	}
}

// Each takes the kernel some tens of milliseconds to remove, before a killed mrtrace can end.
func testProbesDoNotGrowWithTheRanks(t *testing.T) {
	countProbes := func(tracer *child) (count int) {
		must(0, proc.Task(tracer.Process.Pid).Descriptors(func(target string) {
			if target == "anon_inode:[perf_event]" {
				count++
			}
		}))
		return count
	}
	ranks, flags := startRanks(t, 8)
	tracer := attach(ranks[0])
	alone := countProbes(tracer)
	tracer.detach()
	tracer = attach(ranks[0], flags...)
	eventually(t, "as few probes as one rank has", func() bool { return countProbes(tracer) == alone })
	_ = tracer.Process.Signal(syscall.SIGKILL)
	_ = tracer.Wait()

	each := traced(t, fixture("shapes"), "leak", "3", "0").with("PMI_RANK=0", "PMI_SIZE=8")
	each.run(0)
	if r := each.report(); alone == 0 || len(records[trace.Wrapped](each.trace)) == 0 || r.Processes[0].Kinds["mr"].Acquired < 3 {
		t.Errorf("one rank has %d probes, and a tracer for each rank gives %+v", alone, r)
	}
}

func TestALibraryOnAUsersFUSEMount(t *testing.T) {
	testenv.Need(t, "squashfuse", "mksquashfs", "unshare")
	if !exists("/dev/fuse") {
		t.Skip("this kernel has no FUSE")
	}
	folder := folderForAll(t)
	image, mount := filepath.Join(t.TempDir(), "image"), filepath.Join(folder, "mount")
	must(0, os.Mkdir(mount, 0o755))
	testenv.Output(t, "mksquashfs", fixture("sim"), image, "-quiet")
	// The mount is made as fusermount would make it for the user.
	const script = `exec 7<>/dev/fuse && mount -i -t fuse -o fd=7,rootmode=40000,user_id=65534,group_id=65534 image "$1" || exit 8
		squashfuse -f "$0" /dev/fd/7 >/dev/null & exec 7<&-
		folder=$1; shift
		if ls "$folder" 2>/dev/null; then code=9; else "$@"; code=$?; fi
		kill $!; exit $code`
	for _, flag := range []string{"--require-probes", "--no-probes"} {
		job := traced(t, flag, "env", "LD_LIBRARY_PATH="+mount, fixture("shapes"), "leak", "3", "0").with("SUDO_UID=65534", "SUDO_GID=65534")
		job.trace = filepath.Join(folder, flag+".mrt")
		job.Args[3] = job.trace
		job.Args = append([]string{"unshare", "--mount", "sh", "-c", script, image, mount}, job.Args...)
		job.Path = "/usr/bin/unshare"
		job.run(0)
		sites := job.sites()
		if len(sites) == 0 || !strings.HasPrefix(sites[0].Stack[0].Function, "ibv_reg_mr") || len(gaps(job.report())) > 0 {
			t.Errorf("%s: got %+v and %q", flag, sites, job.report().Warnings)
		}
	}
}
