package analyzer

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func parse(t *testing.T, text string) []Suppression {
	t.Helper()
	suppressions, err := ParseSuppressions("s", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return suppressions
}

func twoCallers() *job {
	return lasting(6).Leaking("pin north main", 90).Leaking("pin south main", 30).
		Evenly("pin setup main", 64, 0, 0.01, at(never))
}

func TestCallersOfOneSiteAreOneFinding(t *testing.T) {
	r := analyze(t, Options{}, twoCallers())
	f := r.Findings[0]
	if f.Count != 120 || r.Findings[1].Verdict != Benign || len(f.Callers) != 2 {
		t.Fatalf("got %+v", r.Findings)
	}
	if f.Callers[0].Share != 0.75 || f.Callers[1].Stack[2].Function != "south" {
		t.Errorf("got %+v", f.Callers)
	}
}

func TestASuppressionHidesOnlyItsOwnCaller(t *testing.T) {
	r := analyze(t, Options{Suppressions: parse(t, "leak:north\nleak:west")}, twoCallers())
	f := r.Findings[0]
	s := r.Suppressions
	if f.Verdict != Leak || f.Count != 30 || s[0].Hits != 1 || s[0].Count != 90 || s[1].Hits != 0 {
		t.Errorf("got %+v and %+v", f, s)
	}
	for _, pattern := range []string{"leak:^pin$", "leak:src/solver.c", "leak:libibverbs"} {
		r := analyze(t, Options{Suppressions: parse(t, pattern)}, twoCallers())
		if r.Verdict != Benign || r.Triage["mr"] != Grows {
			t.Errorf("%s leaves %s and %s", pattern, r.Verdict, r.Triage["mr"])
		}
	}
}

func TestBase(t *testing.T) {
	earlier := lasting(6).Leaking("pin.isra.0 north main", 40).Evenly("pin south main", 40, 0, 0.1, at(never))
	base := analyze(t, Options{}, earlier)
	r := analyze(t, Options{Base: base}, twoCallers())
	if r.Findings[0].Count != 30 || len(r.BaseFindings) != 1 || r.BaseFindings[0].Count != 90 || r.Verdict != Leak {
		t.Errorf("got %+v and %+v", r.Findings, r.BaseFindings)
	}
	short := analyze(t, Options{}, lasting(1).Evenly("pin north main", 40, 0, 1, at(never)))
	if r := analyze(t, Options{Base: short}, twoCallers()); r.Findings[0].Count != 120 {
		t.Error("a base that was undecided hides a leak")
	}
}

func TestFromAndTo(t *testing.T) {
	for _, c := range []struct {
		from, to time.Duration
		verdict  Verdict
		acquired int64
	}{
		{0, 0, Benign, 100},
		{0, 20, Leak, 100},
		{12, 18, Leak, 60},
		{21, 0, Benign, 0},
		{0, 9, Benign, 0},
		{18, 20, Undecided, 20},
	} {
		phase := lasting(100).Evenly("f", 100, 10.05, 20.05, at(never))
		r := analyze(t, Options{From: c.from * time.Second, To: c.to * time.Second}, phase)
		u := r.Processes[0].Kinds[KindMR]
		if r.Verdict != c.verdict || u.Acquired != c.acquired || u.Live != u.BeforeAttach+u.Acquired {
			t.Errorf("from %d to %d: %s with %+v", c.from, c.to, r.Verdict, u)
		}
	}
	if err := New(Options{From: time.Hour}).Add("x", bytes.NewReader(lasting(1).Trace())); err == nil {
		t.Error("a stretch beyond the end is accepted")
	}
}

func TestSettingsFitTheVersionAndTheJob(t *testing.T) {
	for stack, want := range map[string]string{
		"@libucp.so.0=1.22.0": "For UCX 1.22.0, set UCX_RCACHE_MAX_SIZE=64M (now 4G) or " +
			"UCX_RCACHE_MAX_REGIONS=256 (not set in the job; default: no limit). That needs a restart.",
		"@libucp-4f2a.so=1.13.1":     "set UCX_IB_RCACHE_MAX_SIZE=64M",
		"@libucp.so.0=1.9.0":         "set UCX_IB_REG_METHODS=direct",
		"@libuct_ib.so.0":            "Its version could not be read",
		"ucp_memh_get_slow":          "UCX_RCACHE_MAX_SIZE",
		"ucs_mpool_grow@libucs.so.0": "One of UCX's memory pools grows",
		"@libfabric.so.1=2.6.0":      "FI_MR_CACHE_MAX_COUNT=256 (not set in the job; default: 1024)",
		"@mca_btl_openib.so":         "OMPI_MCA_mpi_leave_pinned=0",
		"@libnccl.so.2=2.30.1":       "NCCL_LOCAL_REGISTER=0",
	} {
		j := &job{End: 6, Environment: []string{"UCX_RCACHE_MAX_SIZE=4G"}}
		j.Leaking(stack+" MPI_Send@libmpi.so.12 f main", 60)
		f := analyze(t, Options{}, j).Findings[0]
		if !strings.Contains(f.Advice, want) || f.Stack[f.OwnFrame].Function != "f" {
			t.Errorf("%s: %s", stack, f.Advice)
		}
	}
	j := lasting(6).Leaking("@libc10_cuda.so @libtorch_python.so _PyEval_EvalFrameDefault@python3.12 main", 60)
	j.Of(trace.KindCUDADevice)
	r := analyze(t, Options{}, j)
	f := r.Findings[0]
	byLibrary := r.Processes[0].Kinds[KindCUDADevice].PeakBytesByLibrary
	if f.OwnFrame != -1 || f.Settings[0].Name != "PYTORCH_ALLOC_CONF" || byLibrary["PyTorch"] != f.Bytes {
		t.Errorf("got %+v", f)
	}
}

func TestWhatRunsOutSoonestComesFirst(t *testing.T) {
	j := lasting(6).Leaking("many", 600)
	for i := range 60 {
		e := j.Object("large", float64(i)/10, never)
		e.Kind = trace.KindCUDADevice
		e.Length = 1 << 20
	}
	j.With(&trace.Sample{Process: 1, Readings: []trace.Reading{
		{Metric: trace.MetricMemlockLimit, Value: 1200 * synthetic.RegionSize},
		{Metric: trace.MetricGPULimit, Value: 80 << 30},
		{Metric: trace.MetricGPUHeadroom, Value: 1000 << 20},
	}})
	var got []string
	for _, f := range analyze(t, Options{}, j).Findings {
		got = append(got, fmt.Sprintf("%s %s %.0f", f.Kind, f.Limit, f.SecondsToLimit))
	}
	if want := []string{"mr memlock 6", "cuda_device gpu 100"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWithoutSitesLeavesOutNothingElse(t *testing.T) {
	j := lasting(6).Leaking("f main", 60).Leaking("g ...", 60)
	whole := analyze(t, Options{}, j)
	if len(whole.Sites) != 2 || whole.CutStacks != 60 {
		t.Fatalf("got %d sites and %d cut stacks", len(whole.Sites), whole.CutStacks)
	}
	whole.Sites = nil
	if diff := cmp.Diff(whole, analyze(t, Options{WithoutSites: true}, j)); diff != "" {
		t.Errorf("with sites (-) and without (+):\n%s", diff)
	}
}
