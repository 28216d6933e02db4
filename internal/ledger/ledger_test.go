package ledger

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const stackCount = 4

// seeds is how many of a model test's random runs to make.
func seeds(all uint64) uint64 {
	if testing.Short() {
		return 2
	}
	return all
}

// start returns a ledger with two devices, stackCount stacks and the processes.
func start(t testing.TB, processes ...trace.Process) *Ledger {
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

func apply(t testing.TB, l *Ledger, records ...trace.Record) {
	t.Helper()
	for _, record := range records {
		if err := l.Apply(record); err != nil {
			t.Fatal(err)
		}
	}
}

// event is of a region, whose key is its handle.
func event(op trace.Op, at time.Duration, handle uint64) *trace.Event {
	return &trace.Event{
		Op: op, Time: at, Handle: handle, LKey: uint32(handle),
		Length: 100, Kind: trace.KindMR, Process: 1, Stack: 1, Device: 1,
	}
}

// model keeps a list, and copies it at each peak.
type model struct {
	live, atPeak map[uint64]trace.Event
}

// total is that of one stack, or of all for 0.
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
	e.Stack = 1 + trace.ID(random.IntN(stackCount))
	e.Length = random.Uint64N(1000)
	e.Context = random.Uint64N(2)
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
		e.Op = trace.OpChange
		e.Flags = trace.FlagNewRange
		old.Length = e.Length
		m.live[e.Handle] = old
	default:
		e.Op = trace.OpRelease
		delete(m.live, e.Handle)
	}
	now := total(m.live, 0)
	peak := total(m.atPeak, 0)
	if now.Bytes > peak.Bytes || now.Bytes == peak.Bytes && now.Count > peak.Count {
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

// restored returns the ledger that a checkpoint gives.
func restored(t *testing.T, l *Ledger) *Ledger { return replayed(t, written(t, l.Checkpoint)) }

func replayed(t *testing.T, file []byte) *Ledger {
	r, err := trace.NewReader(bytes.NewReader(file))
	next := New()
	for err == nil {
		var record trace.Record
		record, err = r.Next()
		if err == nil {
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
	for seed := range seeds(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		whole := start(t, trace.Process{})
		resumed := start(t, trace.Process{})
		m := model{live: map[uint64]trace.Event{}}
		for i := range time.Duration(3000) {
			e := m.step(random, i*time.Millisecond)
			apply(t, whole, e)
			apply(t, resumed, e)
			if random.IntN(500) == 0 {
				resumed = restored(t, resumed)
			}
		}
		a := whole.Processes[1].Accounts[trace.KindMR]
		b := resumed.Processes[1].Accounts[trace.KindMR]
		addsUp := a.Acquired-a.Released-a.ImplicitlyReleased == a.Live.Count
		if a.Live != total(m.live, 0) || a.Peak != total(m.atPeak, 0) || !addsUp {
			t.Fatalf("seed %d: got %+v", seed, a.Totals)
		}
		for _, site := range a.Sites() {
			isAsModel := site.Live == total(m.live, site.Stack) && site.AtPeak == total(m.atPeak, site.Stack)
			if !isAsModel || History(site.History).Last() != site.Live {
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
	a := l.Processes[1].Accounts[trace.KindMR]
	if a.Live.Count != 1 || a.Released != 1 || a.UnknownReleases != 0 || a.Superseded != 0 {
		t.Errorf("got %+v", a.Totals)
	}
}

func TestRegionsFromBeforeTheAttach(t *testing.T) {
	l := start(t, trace.Process{})
	for key := range uint32(3) {
		apply(t, l, &trace.Event{
			Op: trace.OpAdopt, Kind: trace.KindMR, Process: 1, Device: 1, LKey: key + 1, Length: 100,
		})
	}
	// The first is released by its key. The second was listed while its call was still running.
	apply(t, l, event(trace.OpRelease, 1, 1), event(trace.OpAcquire, 2, 2), event(trace.OpRelease, 3, 99))
	a := l.Processes[1].Accounts[trace.KindMR]
	if a.Live.Count != 2 || a.BeforeAttach != 2 || a.UnknownReleases != 1 {
		t.Errorf("got %+v", a.Totals)
	}
}

func TestUndefinedReferencesAreErrors(t *testing.T) {
	for _, record := range []trace.Record{
		&trace.Event{Process: 9}, &trace.Event{Process: 1, Stack: 99}, &trace.Event{Process: 1, Time: -1},
		&trace.Stack{Locations: []trace.ID{5}}, &trace.Symbol{Location: 5}, &trace.Location{Module: 5},
		&trace.Exit{}, &trace.Process{Parent: 2},
		&trace.SiteTotals{Process: 1, History: []trace.Bucket{{From: 2, To: 1}}},
	} {
		if start(t, trace.Process{}).Apply(record) == nil {
			t.Errorf("%T %+[1]v was accepted", record)
		}
	}
}

func TestRestartMakesWhatIsLiveTheOldStock(t *testing.T) {
	l := start(t, trace.Process{})
	apply(t, l, region(1, 10, 1), region(2, 20, 2), hostEvent(trace.OpAcquire, 30, 4, 2))
	l.Restart(time.Second)
	apply(t, l, event(trace.OpRelease, 2*time.Second, 1))
	for kind, want := range map[trace.Kind]trace.Amount{trace.KindMR: pages(1, 2), trace.KindHost: pages(1, 4)} {
		a := l.Processes[1].Accounts[kind]
		sites := sitesOf(a)
		if a.Acquired != 0 || len(sites) != 1 || sites[0].Stack != 0 || sites[0].Live != want {
			t.Errorf("%s has %+v in the sites %+v", kind, a.Totals, sites)
		}
	}
}

func TestAnObjectTakes64Bytes(t *testing.T) {
	if size := reflect.TypeFor[Object]().Size(); size > 64 {
		t.Errorf("it takes %d", size)
	}
}
