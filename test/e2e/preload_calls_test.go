package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// buildWays compiles the workload of that name, its plugins and the simulated verbs, against the host's glibc or that
// of a conda environment. It returns the command.
func buildWays(t *testing.T, environment string, programFlags ...string) []string {
	folder := openFolder(t)
	must(0, os.Mkdir(filepath.Join(folder, "beside"), 0o755))
	common := []string{"-g", "-O1", "-L", folder, "-Wl,--no-as-needed"}
	if environment != "" {
		sysroot := testenv.Sysroot(t, environment)
		libraries := filepath.Join(sysroot, "lib64")
		common = append(common, "--sysroot", sysroot, "-B", filepath.Join(sysroot, "usr", "lib64"), "-idirafter", "/usr/include")
		programFlags = append(programFlags, "-Wl,--dynamic-linker,"+filepath.Join(libraries, testenv.Loader), "-Wl,-rpath,"+libraries)
	}
	compile := func(name, source string, flags ...string) string {
		path := filepath.Join(folder, name)
		testenv.Output(t, "gcc", slices.Concat(common, []string{"-o", path, filepath.Join(testenv.Root(), "fixtures", source)}, flags)...)
		return path
	}
	verbs := compile("libibverbs.so.1", "simverbs/verbs.c", "-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1",
		"-Wl,--version-script,"+filepath.Join(testenv.Root(), "fixtures", "simverbs", "verbs.map"))
	compile("beside/libbeside.so", "workloads/bare.c", "-shared", "-fPIC")
	args := []string{compile("ways", "workloads/ways.c", append(programFlags, "-ldl", "-Wl,--disable-new-dtags,-rpath,"+folder)...)}
	for i, flags := range []string{"-Wl,-z,lazy", "-fno-plt", "-Wl,-z,lazy"} {
		args = append(args, compile(fmt.Sprint("plugin", i, ".so"), "workloads/ways.c",
			"-DPLUGIN", "-shared", "-fPIC", flags, verbs, "-ldl", "-Wl,-rpath,$ORIGIN:$ORIGIN/beside"))
	}
	return args
}

func registeredSizes(job *child) map[uint64]int {
	sizes := map[uint64]int{}
	for _, e := range records[trace.Event](job.trace) {
		if e.Kind == trace.KindMR && e.Op == trace.OpAcquire {
			sizes[e.Length]++
		}
	}
	return sizes
}

func TestTheLibrarySeesEachWayToAFunction(t *testing.T) {
	for name, environment := range map[string]string{"the host's glibc": "", "glibc 2.17": testenv.OldestSysroot, "glibc 2.28": "sysroot-2.28"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			job := nobodyWithConda(t, "--")
			runBesideUntraced(job, append([]string{"env", "LD_LIBRARY_PATH="}, buildWays(t, environment)...))
			// Three of the program's own, and three ways in each of three plugins.
			if got, want := registeredSizes(job), map[uint64]int{1: 1, 2: 1, 3: 1, 4: 3, 5: 3, 6: 3}; !maps.Equal(got, want) {
				t.Errorf("the regions by size are %v, want %v", got, want)
			}
			if r := job.report(); r.CutStacks > 0 || len(gaps(r)) > 0 {
				t.Errorf("%d stacks are cut, with the warnings %q", r.CutStacks, r.Warnings)
			}
			for _, site := range job.sites() {
				if !slices.ContainsFunc(site.Stack, func(f analyzer.Frame) bool { return f.Function == "main" }) {
					t.Errorf("main is not in %+v", site.Stack)
				}
			}
		})
	}
}

// buildDetours compiles the workload of that name, or with flags a plugin.
func buildDetours(t *testing.T, pluginFlags ...string) string {
	path := filepath.Join(openFolder(t), "detours")
	if len(pluginFlags) > 0 {
		pluginFlags = append(pluginFlags, "-DPLUGIN", "-shared", "-fPIC")
	}
	testenv.Output(t, "gcc", append([]string{"-g", "-o", path, filepath.Join(testenv.Root(), "fixtures", "workloads", "detours.c")}, pluginFlags...)...)
	return path
}

func TestADetourIsSeenOrOwnedUpTo(t *testing.T) {
	t.Parallel()
	program := buildDetours(t)
	loose := buildDetours(t, "-Wl,-z,lazy")
	linked := buildDetours(t, fixture("sim/libibverbs.so.1"))
	for way, c := range map[string]struct {
		plugin, warning string
		regions         int
	}{
		"unload":    {plugin: loose, warning: "can't redirect"},
		"probe":     {plugin: loose, warning: "can't redirect"},
		"private":   {plugin: linked, warning: "in its own scope"},
		"namespace": {plugin: linked, warning: "dlmopen"},
		"fork":      {plugin: linked},
		"next":      {regions: 1},
		"jump":      {regions: 1},
	} {
		t.Run(way, func(t *testing.T) {
			job := traced(t, "--no-probes", "--")
			runBesideUntraced(job, []string{program, way, c.plugin})
			r := job.report()
			wantText(t, fmt.Sprint(r.Warnings), c.warning)
			if got := registeredSizes(job)[1]; got != c.regions || r.LostEvents > 0 {
				t.Errorf("%d regions are seen, and %d events lost", got, r.LostEvents)
			}
		})
	}
}

func TestAProgramThatEndsAtOnceIsHeard(t *testing.T) {
	t.Parallel()
	for range 20 {
		job := traced(t, "--no-probes", "true")
		job.run(0)
		if warnings := fmt.Sprint(job.report().Warnings); strings.Contains(warnings, "did not reach") {
			t.Fatal(warnings)
		}
	}
}

func TestAProgramThatHidesItsLoadsIsNoAllClear(t *testing.T) {
	t.Parallel()
	job := traced(t, append([]string{"--no-probes", "--"}, buildWays(t, "", "-pg", "-rdynamic")...)...).withRealVerbs()
	job.Dir = t.TempDir() // for gmon.out
	job.run(0)
	r := job.report()
	wantText(t, fmt.Sprint(r.Warnings), "files that it loaded later went unseen")
	if u := r.Processes[0].Kinds["mr"]; u.Watched != analyzer.WatchedPartial || u.Acquired != 3 {
		t.Errorf("got %+v", u)
	}
}

func TestTheLibraryLivesWithUCXsHooksOnTheRealDriver(t *testing.T) {
	t.Parallel()
	disguised := copyForAll(t, filepath.Join(testenv.Conda(t, "openmpi5"), "lib", "ucx", "libucm_cuda.so.0"))
	must(0, os.Rename(disguised, filepath.Join(filepath.Dir(disguised), "other.so")))
	for _, variables := range [][]string{nil, {"UCX_MODULES=^cuda", "PATCHER=" + filepath.Join(filepath.Dir(disguised), "other.so")}} {
		job := withUCX(nobodyWithConda(t, fixture("gpu-hooked")).with(variables...), realDriver(t))
		job.do("cpcc")
		job.finish(0)
		wantFailedCalls(t, job.report(), 30)
	}
}

func TestTheStaticRuntimeGetsWrappedFunctions(t *testing.T) {
	t.Parallel()
	job := nobodyWithConda(t, "--")
	runBesideUntraced(job, []string{"env", "LD_LIBRARY_PATH=" + realDriver(t), fixture("gpu-entries")})
	r := job.report()
	u := r.Processes[len(r.Processes)-1].Kinds["cuda_device"]
	if len(u.Errors) != 1 || u.Errors[0].Function != "cuMemAlloc_v2" || u.Errors[0].Count != 2 || u.Watched != analyzer.WatchedProbes {
		t.Errorf("got %+v and %q", u, r.Warnings)
	}
}

func TestAnAllocatorInTheExecutableHidesNoCall(t *testing.T) {
	t.Parallel()
	job := asNobody(t, fixture("host-shapes-own-allocator"), "mmap", "faulty")
	job.run(0)
	f := findingOf(t, job.report(), func(f analyzer.Finding) bool { return f.Verdict == analyzer.Leak })
	if place(f) != inHostShapes(t, "map_buffer", "maps a buffer") {
		t.Errorf("got %+v", f)
	}
}

// More calls than the ring holds, first while the tracer reads and then while it is stopped.
func TestTheLibraryWaitsForRoomOnlyOnce(t *testing.T) {
	const pairs = 200_000
	job := traced(t, "--no-probes", fixture("costs")).start()
	job.send(fmt.Sprintln("pairs", pairs))
	job.line()
	eventually(t, "the calls", func() bool { return job.report().Processes[0].Kinds["mr"].Released == pairs })

	job.pause()
	job.send(fmt.Sprintln("pairs", pairs))
	job.line()
	job.resume()
	job.finish(0)
	r := job.report()
	if u := r.Processes[0].Kinds["mr"]; r.LostEvents == 0 || u.Acquired+u.Released+r.LostEvents != 4*pairs || u.Watched != analyzer.WatchedPartial {
		t.Errorf("%d events are lost, beside %+v", r.LostEvents, u)
	}
}

func TestTheLibrarySurvivesKillsAtRandomMoments(t *testing.T) {
	library := strayVerbs(t)
	inTurns(t, 200, func(t *testing.T, random func(time.Duration) time.Duration) {
		job := &restless{child: asNobody(t, fixture("restless"), library).start()}
		job.next()
		time.Sleep(random(100 * time.Millisecond))
		job.hurry()
		time.Sleep(random(40 * time.Millisecond))
		_ = job.Process.Signal(syscall.SIGKILL)
		job.hurry()
		job.next()
		job.end()
		_ = job.Wait()
		if warnings := strings.Join(job.report().Warnings, "\n"); !strings.Contains(warnings, "incomplete") && !strings.Contains(warnings, "ends inside") {
			t.Errorf("the report does not say that the trace is cut: %s", warnings)
		}
	})
}

// inTurns runs trials a few at a time. Each draws its own times.
func inTurns(t *testing.T, trials int, trial func(t *testing.T, random func(most time.Duration) time.Duration)) {
	const atOnce = 6
	turns := make(chan struct{}, atOnce)
	var running sync.WaitGroup
	for i := range trials {
		random := rand.New(rand.NewPCG(uint64(i), 14))
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				trial(t, func(most time.Duration) time.Duration { return time.Duration(random.Int64N(int64(most))) })
			})
		})
	}
	running.Wait()
}
