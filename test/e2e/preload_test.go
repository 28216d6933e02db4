package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// largeBlock is the workload's size for blocks that are always sampled. Three times that marks the end of a mode.
const largeBlock = 64 << 20

// preloadRun prepares `mrtrace run`, with one of the two trackers.
type preloadRun func(t *testing.T, args ...string) *child

func asNobody(t *testing.T, args ...string) *child {
	return tracerOf(t, fixture("mrtrace"), "run", args...)
}

func withEachTracker(t *testing.T, test func(t *testing.T, run preloadRun)) {
	for name, run := range map[string]preloadRun{"root": traced, "nobody": asNobody} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, run)
		})
	}
}

// awaitBlocks returns once the trace has so many heap blocks of a length. Without probes, a process
// must live until the tracer has looked at it.
func (c *child) awaitBlocks(count int, length uint64) {
	c.t.Helper()
	eventually(c.t, "a block in the trace", func() bool {
		if state(c.Process.Pid) == "Z" {
			c.t.Fatal("the job has ended")
		}
		isOther := func(e trace.Event) bool { return e.Kind != trace.KindHeap || e.Length != length }
		return exists(c.trace) && len(slices.DeleteFunc(records[trace.Event](c.trace), isOther)) >= count
	})
}

// runToMark runs a mode of the workload, and returns its output.
func (c *child) runToMark() string {
	c.t.Helper()
	c.start().awaitBlocks(1, 3*largeBlock)
	return c.finish(0)
}

// heapSite is one of the ledger's, with its stack spelled out.
type heapSite struct {
	*ledger.Site
	frames []ledger.Location
	places []string // as in "libc.so.6:1234", with the return address in the file
	end    trace.StackEnd
}

// heapSites returns those of the last program.
func (c *child) heapSites() (sites []heapSite) {
	c.t.Helper()
	book := ledger.New()
	for _, record := range testenv.Records(c.t, must(os.ReadFile(c.trace))) {
		must(0, book.Apply(record))
	}
	for _, site := range book.Processes[len(book.Processes)-1].Accounts[trace.KindHeap].Sites() {
		stack := book.Stacks[site.Stack]
		spelled := heapSite{Site: site, end: stack.End}
		for _, id := range stack.Locations {
			at := book.Locations[id]
			spelled.frames = append(spelled.frames, at)
			spelled.places = append(spelled.places, fmt.Sprintf("%s:%d", book.Modules[at.Module].Name, at.Address+1))
		}
		sites = append(sites, spelled)
	}
	return sites
}

// line returns the innermost line of a frame, or a blank one.
func (s heapSite) line(frame int) trace.Line {
	if frame >= len(s.frames) || len(s.frames[frame].Lines) == 0 {
		return trace.Line{}
	}
	return s.frames[frame].Lines[0]
}

func TestPreloadedStacksAgreeWithLibgcc(t *testing.T) {
	allocators := []string{"libc.so.6", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"}
	withEachTracker(t, func(t *testing.T, run preloadRun) {
		for _, allocator := range allocators {
			t.Run(allocator, func(t *testing.T) {
				if !exists(filepath.Join(testenv.Libraries, allocator)) {
					testenv.Skip(t, allocator+" is not installed")
				}
				job := run(t, "env", "LD_PRELOAD="+allocator, fixture("sampled"), "stacks")
				truths := job.runToMark()
				wantLibgccStacks(t, job.heapSites(), truths)
				preloaded := records[trace.Preloaded](job.trace)
				if got := preloaded[len(preloaded)-1].Allocator; got != allocator {
					t.Errorf("the allocator is %q", got)
				}
			})
		}
	})
}

// wantLibgccStacks takes the workload's lines. For each there are two sites: one has freed its block.
func wantLibgccStacks(t *testing.T, sites []heapSite, truths string) {
	t.Helper()
	const scenarios = 20
	if count := strings.Count(truths, "\n"); count != scenarios {
		t.Fatalf("the workload printed %d stacks", count)
	}
	for line := range strings.Lines(truths) {
		truth := strings.Split(strings.TrimSuffix(line, "\n"), ";")
		one := trace.Amount{Count: 1, Bytes: must(strconv.ParseInt(truth[1], 10, 64))}
		var inUse []int64
		for _, site := range sites {
			if site.Acquired != one {
				continue
			}
			inUse = append(inUse, site.Live.Count)
			// The workload's list starts above its own call, which may have gone through libstdc++.
			own := slices.IndexFunc(site.places, func(place string) bool { return strings.HasPrefix(place, "sampled:") })
			callers := " " + strings.Join(site.places[own+1:], " ")
			isNamed := slices.Contains(strings.Split(truth[0], "|"), site.line(0).Function)
			if !isNamed || callers != truth[2] || site.end != trace.StackWhole {
				t.Errorf("got  %s %s %s\nwant %s", site.line(0).Function, site.places, site.end.Reason(), line)
			}
		}
		slices.Sort(inUse)
		if !slices.Equal(inUse, []int64{0, 1}) {
			t.Errorf("the sites of %s with %d bytes have %v blocks in use", truth[0], one.Bytes, inUse)
		}
	}
}

func TestPreloadedSizesAgreeWithTheWorkloadsCount(t *testing.T) {
	withEachTracker(t, func(t *testing.T, run preloadRun) {
		job := run(t, "--max-size", "64K", "--", fixture("sampled"), "sizes")
		// A checkpoint keeps the last block, as that is live.
		leaked := must(strconv.ParseFloat(strings.TrimSpace(job.runToMark()), 64))
		inUse := map[string]float64{}
		for _, site := range job.heapSites() {
			caller := site.line(1)
			inUse[fmt.Sprintf("%s %s:%d", caller.Function, filepath.Base(caller.File), caller.Number)] += float64(site.Live.Bytes)
		}
		at := func(comment string) float64 {
			bytes, isSite := inUse[marked(t, "sizes", "sampled.cpp", comment)]
			if !isSite {
				t.Errorf("the line that %s has no site", comment)
			}
			return bytes
		}
		if got := at("leaks"); got < 0.75*leaked || got > 1.25*leaked {
			t.Errorf("%.0f bytes are in use, and the workload leaked %.0f", got, leaked)
		}
		if at("fills the list") != 0 || at("makes a temporary") != 0 {
			t.Errorf("freed blocks are in use: %v", inUse)
		}
	})
}

func TestPreloadedSamplesPrecedeAKillAnExecAndAnExit(t *testing.T) {
	withEachTracker(t, func(t *testing.T, run preloadRun) {
		job := run(t, fixture("sampled"), "lives").start()
		pids := map[uint64]string{}
		for i, number := range []uint64{2, 1, 3} {
			pids[largeBlock+number] = job.line()
			job.awaitBlocks(i+1, 2*largeBlock)
			job.send("\n")
		}
		job.finish(0)

		processes := records[trace.Process](job.trace)
		hasEnded := map[trace.ID]bool{}
		live := map[trace.ID]map[uint64]uint64{} // lengths by handle
		for _, record := range testenv.Records(t, must(os.ReadFile(job.trace))) {
			switch r := record.(type) {
			case *trace.Exit:
				hasEnded[r.Process] = true
			case *trace.Preloaded:
				live[r.Process] = map[uint64]uint64{}
			case *trace.Event:
				if r.Kind == trace.KindHeap {
					live[r.Process][r.Handle] = r.Length
				}
				if hasEnded[r.Process] {
					t.Errorf("%+v follows its process's exit", r)
				}
			}
		}
		for id, blocks := range live {
			var large []uint64
			for _, length := range blocks {
				if length >= largeBlock {
					large = append(large, length)
				}
			}
			if len(large) != 1 || pids[large[0]] != fmt.Sprint(processes[id-1].PID) {
				t.Errorf("process %+v ends with %v", processes[id-1], large)
			}
		}
		if len(live) != len(pids) || len(hasEnded) != len(pids) {
			t.Errorf("%d programs were sampled, and %d ended", len(live), len(hasEnded))
		}
	})
}

func TestPreloadedFramesAreNotNamedAfterTheCodeThatTookTheirPlace(t *testing.T) {
	withEachTracker(t, func(t *testing.T, run preloadRun) {
		const rounds = 20
		job := run(t, fixture("sampled"), "plugins", fixture("libheap-first.so"), fixture("libheap-second.so")).start()
		for i := range uint64(2) {
			job.awaitBlocks(1, largeBlock+i)
			job.send("\n")
		}
		job.awaitBlocks(1, 3*largeBlock)
		job.finish(0)
		got := map[string]trace.Amount{}
		for _, site := range job.heapSites() {
			if site.Live.Bytes >= largeBlock && site.Live.Bytes != 3*largeBlock {
				function := site.line(1).Function
				got[function] = got[function].Plus(site.Live)
			}
		}
		first := trace.Amount{Count: rounds, Bytes: rounds * largeBlock}
		second := trace.Amount{Count: rounds, Bytes: rounds * (largeBlock + 1)}
		if len(got) != 2 || got["in_first"] != first || got["in_second"] != second {
			t.Errorf("got %v", got)
		}
	})
}

func TestWhatServesAHeapIsReported(t *testing.T) {
	want := inHostShapes(t, "keep_records", "allocates a record")
	for _, test := range []struct {
		name   string
		run    preloadRun
		args   []string
		method string
	}{
		{"nobody", asNobody, []string{fixture("host-shapes")}, "preload"},
		{"static", traced, []string{fixture("host-shapes-static")}, "sample"},
		{"own allocator", traced, []string{fixture("host-shapes-own-allocator")}, "sample"},
		{"no preload", traced, []string{"--no-preload", fixture("host-shapes")}, "sample"},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			job := test.run(t, append(test.args, "heap", "faulty")...)
			job.run(0)
			f := only(t, job.report())
			if f.Verdict != analyzer.Leak || place(f) != want || f.HeapMethod != test.method {
				t.Errorf("got %+v", f)
			}
		})
	}
}

func TestOnlyAPlainRunLoadsTheLibrary(t *testing.T) {
	for flag, wantLoaded := range map[string]bool{
		"--force": true, "--heap=0": true, "--no-preload": false, "--sample": false, "--heap=1s": false,
	} {
		job := traced(t, flag, "cat", "/proc/self/maps")
		isLoaded := strings.Contains(job.run(0), "libmrtrace")
		if isLoaded != wantLoaded || records[trace.Header](job.trace)[0].Preload != wantLoaded {
			t.Errorf("with %s, the library is loaded: %t", flag, isLoaded)
		}
	}
}

// A return probe hides the callers of its function from the library.
func TestPreloadedStacksGoOnThroughAProbedCall(t *testing.T) {
	job := traced(t, fixture("stacks")).with("LD_LIBRARY_PATH=" + fixture("sim"))
	job.run(0)
	inside := 0
	for _, site := range job.heapSites() {
		if site.end == trace.StackUnknownCode {
			t.Errorf("the stack %s is cut", site.places)
		}
		isInVerbs := strings.HasPrefix(site.places[1], "libibverbs")
		if isInVerbs && slices.ContainsFunc(site.frames, func(at ledger.Location) bool {
			return len(at.Lines) > 0 && at.Lines[0].Function == "inlined_twice"
		}) {
			inside++
		}
	}
	if scenarios := 11; inside < scenarios {
		t.Errorf("only %d sites in ibv_reg_mr have its caller", inside)
	}
}
