package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// The truth is libgcc's unwinder, in a run that is not traced.
func TestStacksAgreeWithLibgcc(t *testing.T) {
	simulated := "LD_LIBRARY_PATH=" + fixture("sim")
	truths := map[int64][]string{}
	for line := range strings.Lines(command(t, fixture("stacks"), "print").with(simulated).run(0)) {
		var scenario int64
		must(fmt.Sscan(line, &scenario))
		truths[scenario] = strings.Fields(line)[1:]
	}
	job := traced(t, fixture("stacks")).with(simulated)
	job.run(0)

	const rounds, withoutUnwindInfo, outerCall = 3, 1, 1000
	seen := map[int64]int64{}
	for _, site := range job.sites() {
		scenario := site.Acquired.Bytes / site.Acquired.Count / 4096
		if scenario == outerCall {
			continue
		}
		seen[scenario] += site.Acquired.Count
		// Both lists start at the caller of leaf.
		callers := slices.DeleteFunc(slices.Clone(site.Stack), func(f analyzer.Frame) bool { return f.Inlined })[2:]
		want := truths[scenario]
		if len(callers) != len(want) {
			t.Errorf("scenario %d has %d frames, and libgcc finds %d: %+v", scenario, len(callers), len(want), site)
			continue
		}
		for i, frame := range callers {
			// A return address is recorded less one. An interrupted one, which follows the signal trampoline, is not.
			address := frame.Address + 1
			if i > 1 && callers[i-2].Function == "on_signal" {
				address--
			}
			if got := fmt.Sprintf("%s:%d", strings.Replace(frame.Module, "[vdso]", "linux-vdso.so.1", 1), address); got != want[i] {
				t.Errorf("scenario %d, frame %d is %s, and libgcc finds %s", scenario, i, got, want[i])
			}
		}
		if isCut := strings.Contains(site.StackCut, "no unwind information"); isCut != (scenario == withoutUnwindInfo) {
			t.Errorf("scenario %d ends because %q", scenario, site.StackCut)
		}
	}
	for scenario := range truths {
		if seen[scenario] != rounds {
			t.Errorf("scenario %d was recorded %d times", scenario, seen[scenario])
		}
	}
	// Each registration maps its buffer and allocates its region, from the same stack.
	if r := job.report(); len(truths) != 11 || r.CutStacks != 3*rounds {
		t.Errorf("%d scenarios and %d cut stacks", len(truths), r.CutStacks)
	}
}

// Copying 3 MB for each call would overflow the ring, so this shows that BPF walks.
func TestKnownStacksAreWalkedInTheKernel(t *testing.T) {
	job := traced(t, "--heap=0", "--", fixture("stacks"), "flood").with("LD_LIBRARY_PATH=" + fixture("sim"))
	job.run(0)
	if r := job.report(); r.CutStacks != 0 || r.LostEvents != 0 || r.Processes[0].Kinds["mr"].Acquired != 20002 {
		t.Errorf("%d stacks cut, %d events lost, of %d", r.CutStacks, r.LostEvents, r.Processes[0].Kinds["mr"].Acquired)
	}
	if sites := job.sites(); len(sites) != 2 {
		t.Errorf("the copied and the walked stacks differ: there are %d", len(sites))
	}
}

func TestLinesAgreeWithAddr2line(t *testing.T) {
	testenv.Need(t, "addr2line")
	job := traced(t, fixture("stacks"))
	job.run(0)
	lines := map[uint64][]string{}
	for _, site := range job.sites() {
		var group []string
		for _, f := range site.Stack {
			if f.Module != "stacks" || f.Function == "_start" {
				continue
			}
			if group = append(group, f.Function, fmt.Sprintf("%s:%d", f.File, f.Line)); !f.Inlined {
				lines[f.Address], group = group, nil
			}
		}
	}
	for address, got := range lines {
		var want []string
		for line := range strings.Lines(testenv.Output(t, "addr2line", "-f", "-i", "-e", fixture("stacks"), fmt.Sprintf("%#x", address))) {
			want = append(want, filepath.Base(strings.Fields(line)[0]))
		}
		if !slices.Equal(got, want) {
			t.Errorf("%#x is %q, and addr2line has %q", address, got, want)
		}
	}
	if len(lines) < 15 {
		t.Errorf("only %d addresses were compared", len(lines))
	}
}

func TestCPlusPlusAndFortranNames(t *testing.T) {
	job := traced(t, fixture("names"))
	job.run(0)
	var got []string
	for _, f := range job.sites()[0].Stack[:7] {
		got = append(got, f.Function+" "+f.File)
	}
	want := []string{
		"ibv_reg_mr ", "solver::Halo<double>::attach names.cpp", "solver::Halo<double>::pin names.cpp",
		"solver::(anonymous namespace)::prepare names.cpp", "pin_halo names.cpp", "grid::exchange names.f90", "weather names.f90",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
