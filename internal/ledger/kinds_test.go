package ledger

import (
	"bytes"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// These tests take each row of the table of kinds as it comes, so a new row is tested with no change here.

// laterKind has no row, and so no traits: it stands for any new kind of plain objects.
const laterKind trace.Kind = 200

func eachKind(t *testing.T, test func(t *testing.T, kind trace.Kind)) {
	for kind := trace.Kind(1); kind.Info().Name != ""; kind++ {
		t.Run(kind.String()+" "+kind.Noun(), func(t *testing.T) { test(t, kind) })
	}
	t.Run(laterKind.String(), func(t *testing.T) { test(t, laterKind) })
}

// objectAddress is where the object with a number lies.
func objectAddress(number uint64) uint64 { return number << 20 }

// acquireOf makes object number n, which has n pages, at n seconds.
func acquireOf(kind trace.Kind, n uint64, stack trace.ID) *trace.Event {
	e := &trace.Event{
		Op: trace.OpAcquire, Kind: kind, Process: 1, Stack: stack, Time: time.Duration(n) * time.Second,
		Handle: objectAddress(n), Address: objectAddress(n), Length: n * basePage, LKey: uint32(n), Context: 1,
	}
	if kind.Has(trace.HeldByDescriptors) {
		e.Flags = trace.FlagDescriptor
		e.Handle = n
		e.Descriptor = int32(n)
	}
	return e
}

func releaseOf(acquire *trace.Event, at time.Duration) *trace.Event {
	e := *acquire
	e.Op = trace.OpRelease
	e.Time = at
	if e.Kind.Has(trace.HeldByDescriptors) {
		e.Op = trace.OpCloseDescriptors
		e.Length = 1
	}
	return &e
}

func pages(count, total int64) trace.Amount {
	return trace.Amount{Count: count, Bytes: total * basePage}
}

func TestEachKindIsCountedThroughACheckpoint(t *testing.T) {
	eachKind(t, func(t *testing.T, kind trace.Kind) {
		first := acquireOf(kind, 1, 1)
		second := acquireOf(kind, 2, 1)
		whole := start(t, trace.Process{})
		apply(t, whole, first, second, acquireOf(kind, 3, 2), releaseOf(first, 4*time.Second))
		resumed := restored(t, whole)

		for _, l := range []*Ledger{whole, resumed} {
			// The checkpoint has to bring the second object, for its release to be known.
			apply(t, l, releaseOf(second, 5*time.Second))
		}
		brief := replayed(t, written(t, whole.Brief))
		for name, l := range map[string]*Ledger{"whole": whole, "resumed": resumed, "brief": brief} {
			a := l.Processes[1].Accounts[kind]
			want := trace.Totals{
				Process: 1, Kind: kind, Acquired: 3, Released: 2,
				Live: pages(1, 3), Peak: pages(3, 6), PeakTime: 3 * time.Second,
				LastAcquire: a.LastAcquire, EarlierAcquire: a.EarlierAcquire,
			}
			if diff := cmp.Diff(want, a.Totals); diff != "" || l.Unknown != 0 {
				t.Errorf("the %s ledger has %d unknown events, and:\n%s", name, l.Unknown, diff)
			}
			sites := a.Sites()
			if len(sites) != 2 || sites[0].AtPeak != pages(2, 3) || sites[1].Live != pages(1, 3) {
				t.Errorf("the %s ledger has the sites %+v", name, sitesOf(a))
			}
		}
		// Both have been through a checkpoint, whose CUDA context can open an empty account.
		if !bytes.Equal(written(t, restored(t, whole).Checkpoint), written(t, resumed.Checkpoint)) {
			t.Error("one state gave two checkpoints")
		}
	})
}

func TestEachKindEndsWithACUDAContextIfItsRowSaysSo(t *testing.T) {
	eachKind(t, func(t *testing.T, kind trace.Kind) {
		l := start(t, trace.Process{})
		apply(t, l, acquireOf(kind, 1, 1))
		l = restored(t, l)
		apply(t, l, &trace.Event{Op: trace.OpCloseContext, Kind: trace.KindCUDADevice, Process: 1, Time: time.Minute})
		wantEnded(t, l, kind, kind.Has(trace.EndsWithContext))
	})
}

func TestEachKindEndsWithAnAdapterIfItIsOfVerbs(t *testing.T) {
	eachKind(t, func(t *testing.T, kind trace.Kind) {
		l := start(t, trace.Process{})
		closeDevice := event(trace.OpCloseContext, time.Minute, 1)
		closeDevice.Context = 1
		apply(t, l, acquireOf(kind, 1, 1), closeDevice)
		wantEnded(t, l, kind, kind.Info().API == trace.APIVerbs)
	})
}

func TestEachKindEndsWithCuMemFreeIfItsRowSaysSo(t *testing.T) {
	eachKind(t, func(t *testing.T, kind trace.Kind) {
		l := start(t, trace.Process{})
		apply(t, l, acquireOf(kind, 1, 1), releaseOf(acquireOf(trace.KindCUDADevice, 1, 1), time.Minute))
		wantEnded(t, l, kind, kind.Has(trace.FreedByAddress))
	})
}

func wantEnded(t *testing.T, l *Ledger, kind trace.Kind, want bool) {
	t.Helper()
	if hasEnded := l.Processes[1].Accounts[kind].Live.Count == 0; hasEnded != want {
		t.Errorf("the object has ended: %v, want %v", hasEnded, want)
	}
}

func TestEachAllocatorsFreeIsSeenByARegistration(t *testing.T) {
	eachKind(t, func(t *testing.T, kind trace.Kind) {
		if !kind.Has(trace.FreedByAddress) {
			return
		}
		allocation := acquireOf(kind, 1, 1)
		l := start(t, trace.Process{})
		apply(t, l, allocation, acquireOf(trace.KindMR, 1, 2))
		l = restored(t, l)
		isOnGPU := l.Processes[1].Accounts[trace.KindMR].OnGPU(allAdapters) == basePage
		if isOnGPU == kind.Has(trace.PinsHostMemory) {
			t.Errorf("the registration is on the GPU: %v", isOnGPU)
		}
		apply(t, l, releaseOf(allocation, time.Minute))
		if got := conditionOf(l, objectAddress(1)); got != trace.MemoryFreed {
			t.Errorf("the registration has the condition %d", got)
		}
	})
}

func TestOnlyAllocationsOnAGPUAreAProcessesOwn(t *testing.T) {
	l := start(t, trace.Process{})
	onHost := acquireOf(trace.KindCUDAVMM, 4, 1)
	onHost.Flags = trace.FlagHost
	apply(t, l, acquireOf(trace.KindCUDADevice, 1, 1), acquireOf(trace.KindCUDAVMM, 2, 1), onHost)
	for i, kind := range []trace.Kind{trace.KindCUDAPinned, trace.KindCUDAManaged, trace.KindCUDAIPC, trace.KindDMABuf} {
		apply(t, l, acquireOf(kind, uint64(8+i), 1))
	}
	if got := l.Processes[1].OwnGPUBytes(); got != 3*basePage {
		t.Errorf("got %d bytes, want 3 pages", got)
	}
}
