package ledger

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const stackCount = 4

func start(t *testing.T, processes ...trace.Process) *Ledger {
	l := New()
	apply(t, l, &trace.Header{}, &trace.Device{Name: "d"}, &trace.Device{Name: "e"})
	for range stackCount {
		apply(t, l, &trace.Stack{})
	}
	for _, p := range processes {
		apply(t, l, &p)
	}
	return l
}

func apply(t *testing.T, l *Ledger, records ...trace.Record) {
	t.Helper()
	for _, record := range records {
		if err := l.Apply(record); err != nil {
			t.Fatal(err)
		}
	}
}

func event(op trace.Op, at time.Duration, handle uint64) *trace.Event {
	return &trace.Event{Op: op, Time: at, Handle: handle, LKey: uint32(handle), Length: 100, Kind: trace.KindMR, Process: 1, Stack: 1, Device: 1}
}

// model keeps a list, and copies it at each peak.
type model struct {
	live, atPeak map[uint64]trace.Event
}

func total(objects map[uint64]trace.Event, stack trace.ID) (sum trace.Amount) {
	for _, e := range objects {
		if stack == 0 || e.Stack == stack {
			sum = sum.Plus(trace.Amount{Count: 1, Bytes: int64(e.Length)})
		}
	}
	return sum
}

func (m *model) step(random *rand.Rand, at time.Duration) *trace.Event {
	e := event(trace.OpAcquire, at, random.Uint64N(40))
	e.Stack, e.Length, e.Context = 1+trace.ID(random.IntN(stackCount)), random.Uint64N(1000), random.Uint64N(2)
	old, exists := m.live[e.Handle]
	switch choice := random.IntN(100); {
	case choice < 5:
		e.Flags = trace.FlagFailed
	case choice == 5:
		e.Op = trace.OpCloseContext
		maps.DeleteFunc(m.live, func(_ uint64, o trace.Event) bool { return o.Context == e.Context })
	case !exists:
		m.live[e.Handle] = *e
	case choice < 30:
		e.Op, e.Flags, old.Length = trace.OpChange, trace.FlagNewRange, e.Length
		m.live[e.Handle] = old
	default:
		e.Op = trace.OpRelease
		delete(m.live, e.Handle)
	}
	if now, peak := total(m.live, 0), total(m.atPeak, 0); now.Bytes > peak.Bytes || now.Bytes == peak.Bytes && now.Count > peak.Count {
		m.atPeak = maps.Clone(m.live)
	}
	return e
}

func written(t *testing.T, write func(func(trace.Record))) []byte {
	var file bytes.Buffer
	w := trace.NewWriter(&file)
	write(w.Write)
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func restored(t *testing.T, l *Ledger) *Ledger { return replayed(t, written(t, l.Checkpoint)) }

func replayed(t *testing.T, file []byte) *Ledger {
	r, err := trace.NewReader(bytes.NewReader(file))
	next := New()
	for err == nil {
		var record trace.Record
		if record, err = r.Next(); err == nil {
			apply(t, next, record)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return next
}

func sitesOf(a *Account) (sites []trace.SiteTotals) {
	for _, site := range a.Sites() {
		sites = append(sites, site.SiteTotals)
	}
	return sites
}

func TestAgainstANaiveModelAndAcrossCheckpoints(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		whole, resumed, m := start(t, trace.Process{}), start(t, trace.Process{}), model{live: map[uint64]trace.Event{}}
		for i := range time.Duration(3000) {
			e := m.step(random, i*time.Millisecond)
			apply(t, whole, e)
			if apply(t, resumed, e); random.IntN(500) == 0 {
				resumed = restored(t, resumed)
			}
		}
		a, b := whole.Processes[1].Accounts[trace.KindMR], resumed.Processes[1].Accounts[trace.KindMR]
		if a.Live != total(m.live, 0) || a.Peak != total(m.atPeak, 0) || a.Acquired-a.Released-a.ImplicitlyReleased != a.Live.Count {
			t.Fatalf("seed %d: got %+v", seed, a.Totals)
		}
		for _, site := range a.Sites() {
			if site.Live != total(m.live, site.Stack) || site.AtPeak != total(m.atPeak, site.Stack) || History(site.History).Last() != site.Live {
				t.Fatalf("seed %d: stack %d has %+v, and had %+v at the peak", seed, site.Stack, site.Live, site.AtPeak)
			}
		}
		if diff := cmp.Diff(a.Totals, b.Totals) + cmp.Diff(sitesOf(a), sitesOf(b)); diff != "" {
			t.Fatalf("seed %d: checkpoints changed the ledger:\n%s", seed, diff)
		}
	}
}

func TestHandleReusedBeforeItsReleaseReturns(t *testing.T) {
	l := start(t, trace.Process{})
	slow := event(trace.OpRelease, 30, 7)
	slow.Duration = 20
	apply(t, l, event(trace.OpAcquire, 1, 7), event(trace.OpAcquire, 20, 7), slow)
	if a := l.Processes[1].Accounts[trace.KindMR]; a.Live.Count != 1 || a.Released != 1 || a.UnknownReleases != 0 || a.Superseded != 0 {
		t.Errorf("got %+v", a.Totals)
	}
}

func TestRegionsFromBeforeTheAttach(t *testing.T) {
	l := start(t, trace.Process{})
	for key := range uint32(3) {
		apply(t, l, &trace.Event{Op: trace.OpAdopt, Kind: trace.KindMR, Process: 1, Device: 1, LKey: key + 1, Length: 100})
	}
	// The first is released by its key. The second was listed while its call was still running.
	apply(t, l, event(trace.OpRelease, 1, 1), event(trace.OpAcquire, 2, 2), event(trace.OpRelease, 3, 99))
	if a := l.Processes[1].Accounts[trace.KindMR]; a.Live.Count != 2 || a.BeforeAttach != 2 || a.UnknownReleases != 1 {
		t.Errorf("got %+v", a.Totals)
	}
}

func TestUndefinedReferencesAreErrors(t *testing.T) {
	for _, record := range []trace.Record{
		&trace.Event{Process: 9}, &trace.Event{Process: 1, Stack: 99}, &trace.Event{Process: 1, Time: -1}, &trace.Exit{},
		&trace.Stack{Locations: []trace.ID{5}}, &trace.Symbol{Location: 5}, &trace.Location{Module: 5}, &trace.Process{Parent: 2},
		&trace.SiteTotals{Process: 1, History: []trace.Bucket{{From: 2, To: 1}}},
	} {
		if start(t, trace.Process{}).Apply(record) == nil {
			t.Errorf("%T %+[1]v was accepted", record)
		}
	}
}

func TestHistoryStaysSmallAndSharpAtItsEnd(t *testing.T) {
	var h History
	const day, step = 24 * time.Hour, 50 * time.Millisecond
	for at := step; at <= day; at += step {
		h.Record(at, trace.Amount{Count: int64(at / step)}, 1, 0)
	}
	if len(h) > 800 {
		t.Errorf("%d buckets", len(h))
	}
	if slices.ContainsFunc(h, func(b trace.Bucket) bool { return b.To-b.From > (day-b.To)/ageResolution }) {
		t.Error("a bucket is too wide for its age")
	}
	if got, want := h.At(day-time.Second).Count, int64((day-time.Second)/step); got != want {
		t.Errorf("a second before the end the level is %d, want %d", got, want)
	}
}
