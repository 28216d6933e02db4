package ebpf

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// These are the parts that need no kernel. The end-to-end tests cover the rest.

func TestHoldsAreNotTrustedOnceTheGuardianHasGivenUp(t *testing.T) {
	now := time.Hour
	trust := &holdTrust{now: func() time.Duration { return now }}
	expect := func(age time.Duration, want bool) {
		t.Helper()
		h := bpf.Header{Time: now - age, Held: true}
		trust.verify(&h)
		if h.Held != want {
			t.Errorf("a record of age %s is held: %t", age, h.Held)
		}
	}
	expect(time.Second, true)
	expect(guardian.Patience, false)
	expect(0, false)
	trust.answered(now)
	expect(0, false) // the answer is on its way
	now += 2 * time.Second
	expect(0, true)
}

func TestTheHeapWindowOpensOnceAndLastsFromThen(t *testing.T) {
	w := &heapWindow{options: HeapOptions{After: 10, For: 5}}
	var changes []windowChange
	for _, now := range []time.Duration{9, 12, 17, 18, 30} {
		changes = append(changes, w.advance(now))
	}
	want := []windowChange{windowUnchanged, windowOpened, windowUnchanged, windowClosed, windowUnchanged}
	if !slices.Equal(changes, want) || w.isAheadOrOpen() {
		t.Errorf("got %v, want %v", changes, want)
	}
	if none := (&heapWindow{}); none.advance(time.Hour) != windowUnchanged {
		t.Error("a window of no length opened")
	}
}

func TestAnotherBreakpointIsNoPatch(t *testing.T) {
	original := strings.Repeat("a", len(entry.Breakpoint)) + "bc"
	for current, want := range map[string]bool{
		original:                true,
		entry.Breakpoint + "bc": true,
		"x" + original[1:]:      false,
		entry.Breakpoint + "xc": false,
	} {
		if isSameInstruction([]byte(original), []byte(current)) != want {
			t.Errorf("for % x, want %t", current, want)
		}
	}
}

func TestWhichHeapsAreSampled(t *testing.T) {
	const step = 100 * time.Millisecond
	for name, c := range map[string]struct {
		breakAt func(i uint64) uint64
		want    time.Duration
	}{
		"a fast leak":   {func(i uint64) uint64 { return i << 20 }, minGrowthSpan},
		"a slower one":  {func(i uint64) uint64 { return i * 20 << 10 }, 2 * minGrowthSpan},
		"a single step": {func(i uint64) uint64 { return i / 30 << 30 }, 0},
		"a sawtooth":    {func(i uint64) uint64 { return i % 3 << 20 }, 0},
	} {
		book := ledger.New()
		records := []trace.Record{&trace.Header{PageSize: 4096}, &trace.Process{}}
		for i := range uint64(41) {
			records = append(records, &trace.Event{
				Time: time.Duration(i) * step, Process: 1, Kind: trace.KindHost,
				Op: trace.OpBreak, Address: 1<<32 + c.breakAt(i),
			})
		}
		for _, r := range records {
			if err := book.Apply(r); err != nil {
				t.Fatal(err)
			}
		}
		p := book.Processes[1]
		if got := growthOf(p.Accounts[trace.KindHost].HeapHistory, p, book.Now).span; got != c.want {
			t.Errorf("%s grows for %s, want %s", name, got, c.want)
		}
	}
}
