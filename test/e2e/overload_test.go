package e2e

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func wantAllAccountedFor(t *testing.T, job *child, tr truth) {
	t.Helper()
	r := job.report()
	u, lostCalls := regions(t, r, tr.pid), r.LostEvents-r.LostSyscalls
	for _, loss := range records[trace.Loss](job.trace) {
		lostCalls -= loss.Lifecycle
	}
	recorded := u.Acquired + u.Released
	for _, p := range r.Processes {
		recorded += p.Kinds[analyzer.KindVerbsContext].Acquired + p.Kinds[analyzer.KindPD].Acquired
	}
	const toOpenADomain = 2
	if made := toOpenADomain + tr.acquired + tr.released; lostCalls == 0 || u.Watched != "partial" || recorded+lostCalls != made {
		t.Errorf("of %d calls, %d were recorded and %d counted as lost; watched is %q", made, recorded, lostCalls, u.Watched)
	}
}

func TestOverloadIsCountedAndIsNoLeak(t *testing.T) {
	for _, ring := range []string{"4K", "256K"} {
		t.Run("a ring of "+ring, func(t *testing.T) {
			t.Parallel()
			job := traced(t, "--ring-size", ring, "--", fixture("crowd"), fmt.Sprint(max(8, 2*runtime.NumCPU()))).start()
			readTruth(job)
			// Long enough for a verdict, and with losses to the very end.
			for range 14 {
				job.resume()
				time.Sleep(250 * time.Millisecond)
				job.pause()
				time.Sleep(250 * time.Millisecond)
			}
			_ = job.stdin.Close()
			tr := readTruth(job)
			job.resume()
			job.finish(0)
			wantAllAccountedFor(t, job, tr)
			wantQuiet(t, job.report(), analyzer.Hazard)
			wantText(t, job.errors(), "events are being lost", "UNDECIDED")
		})
	}
}

func TestStacksAreDroppedBeforeEvents(t *testing.T) {
	job := traced(t, "--ring-size", "256K", "--", fixture("interactive")).start()
	job.send("\n")
	readTruth(job)
	job.pause()
	job.send(strings.Repeat("a", 1000) + "\n")
	tr := readTruth(job)
	job.resume()
	job.finish(0)
	r := job.report()
	wantAllAccountedFor(t, job, tr)

	// Nothing left the ring meanwhile, so it shows in what order things were given up.
	stacks := records[trace.Stack](job.trace)
	var ends []trace.StackEnd
	for _, e := range records[trace.Event](job.trace) {
		if e.Kind != trace.KindMR {
			continue
		}
		if ends = append(ends, stacks[e.Stack-1].End); e.LKey^uint32(tr.pid)<<16 != uint32(len(ends)) {
			t.Fatalf("call %d was lost while there was room for a later one", len(ends))
		}
	}
	if order := slices.Compact(slices.Clone(ends)); !slices.Equal(order, []trace.StackEnd{trace.StackWhole, trace.StackDropped}) || r.CutStacks == 0 {
		t.Errorf("the stacks of the %d calls end in %v, and the report counts %d as cut", len(ends), order, r.CutStacks)
	}
}

// Until mrtrace has unwound a stack once, each call from it is copied. A tracer that gets no CPU is the worst case.
func TestTheDefaultRingHoldsABurstFromANewStack(t *testing.T) {
	const calls = 2500
	job := traced(t, fixture("interactive")).start()
	job.send("\n")
	readTruth(job)
	job.pause()
	job.send(strings.Repeat("a", calls) + "\n")
	tr := readTruth(job)
	job.resume()
	job.finish(0)
	r := job.report()
	tr.check(t, r)
	if tr.acquired != calls || r.CutStacks > 0 {
		t.Errorf("%d stacks were cut, in %d calls", r.CutStacks, tr.acquired)
	}
}
