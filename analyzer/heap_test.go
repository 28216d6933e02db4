package analyzer

import (
	"math"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
)

// Each caller of keep loses so much in each step, of which there are 2,000.
const (
	blocksPerStep = 4
	blockBytes    = 1000
	lostPerCaller = 2000 * blocksPerStep * blockBytes
)

func leakingHeap(seed uint64, callers ...string) *job {
	heap := synthetic.NewHeap(20, seed)
	for step := range 2000 {
		for _, caller := range callers {
			for range blocksPerStep {
				heap.Block("keep "+caller+" main", blockBytes, float64(step)/100, never)
			}
		}
	}
	return heap.Job()
}

// wantEstimate allows two margins, which is four standard errors, since the seeds are no part of the contract.
func wantEstimate(t *testing.T, findings []Finding, truth int64) Finding {
	t.Helper()
	if len(findings) != 1 {
		t.Fatalf("got %d findings", len(findings))
	}
	f := findings[0]
	isOfLibrary := f.Verdict == Leak && f.Sampled && f.HeapMethod == HeapMethodPreload && !f.Unconfirmed
	if !isOfLibrary || f.Count != f.Bytes/blockBytes {
		t.Errorf("got %+v", f)
	}
	if math.Abs(float64(f.Bytes-truth)) > 2*float64(f.BytesMargin) || f.BytesMargin > truth/4 {
		t.Errorf("%d ± %d bytes, but %d were lost", f.Bytes, f.BytesMargin, truth)
	}
	return f
}

func TestSampledBlocksReachTheReportAndItsSites(t *testing.T) {
	r := analyze(t, Options{}, leakingHeap(1, "north"), leakingHeap(2, "north"))
	f := wantEstimate(t, r.Findings, 2*lostPerCaller)
	var leaked int64
	for _, site := range r.Sites {
		leaked += site.Leaked.Bytes
		if !site.Sampled || site.Unconfirmed {
			t.Errorf("got %+v", site)
		}
	}
	if leaked != f.Bytes {
		t.Errorf("the sites have leaked %d bytes of the finding's %d", leaked, f.Bytes)
	}
	host := r.Processes[0].Kinds[KindHost]
	if host.Watched != WatchedSampled || host.HeapMethod != HeapMethodPreload || r.HeapCalls != 0 {
		t.Errorf("%d calls were probed, and host memory is %+v", r.HeapCalls, host)
	}
}

func TestSampledBlocksAreSplitByTheirCallers(t *testing.T) {
	both := leakingHeap(1, "north", "south")
	suppressed := analyze(t, Options{Suppressions: []Suppression{{Pattern: "north"}}}, both)
	wantEstimate(t, suppressed.Findings, lostPerCaller)

	againstBase := analyze(t, Options{Base: analyze(t, Options{}, leakingHeap(2, "north"))}, both)
	wantEstimate(t, againstBase.BaseFindings, lostPerCaller)
	if f := wantEstimate(t, againstBase.Findings, lostPerCaller); f.Stack[2].Function != "south" {
		t.Errorf("the new caller is %s", f.Stack[2].Function)
	}
}
