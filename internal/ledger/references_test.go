package ledger

import (
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Each case starts with one object: VMM memory with the handle vmmHandle, or a dma-buf with descriptor 1.
func TestWhatHoldsAnObjectAlive(t *testing.T) {
	vmmHandle := objectAddress(1)
	var (
		mapIt   = trace.Event{Op: trace.OpMap, Handle: vmmHandle, Address: 1 << 30, Length: basePage}
		unmap   = trace.Event{Op: trace.OpUnmap, Address: 1 << 30, Length: basePage}
		retain  = trace.Event{Op: trace.OpRetain, Handle: vmmHandle}
		release = trace.Event{Op: trace.OpRelease, Handle: vmmHandle}
		export  = trace.Event{Op: trace.OpExport, Handle: vmmHandle, Flags: trace.FlagDescriptor, Descriptor: 1}
		dup     = trace.Event{Op: trace.OpCopyDescriptor, Handle: 1, Descriptor: 2}
		close1  = trace.Event{Op: trace.OpCloseDescriptors, Handle: 1, Length: 1}
		close2  = trace.Event{Op: trace.OpCloseDescriptors, Handle: 2, Length: 1}
		all     = trace.Event{Op: trace.OpCloseDescriptors, Length: 1 << 32}
	)
	type calls = []trace.Event
	const gone trace.Condition = 255
	for name, c := range map[string]struct {
		kind  trace.Kind
		calls calls
		want  trace.Condition
	}{
		"a mapping":             {trace.KindCUDAVMM, calls{mapIt, release}, trace.Sound},
		"no mapping any more":   {trace.KindCUDAVMM, calls{mapIt, release, unmap}, gone},
		"a retain":              {trace.KindCUDAVMM, calls{mapIt, retain, release, unmap}, trace.HiddenReference},
		"a retain, mapped anew": {trace.KindCUDAVMM, calls{retain, release, mapIt}, trace.Sound},
		"a retain, released":    {trace.KindCUDAVMM, calls{retain, release, release}, gone},
		"an export":             {trace.KindCUDAVMM, calls{export, release}, trace.HiddenReference},
		"an export, closed":     {trace.KindCUDAVMM, calls{export, release, close1}, gone},
		"a copied descriptor":   {trace.KindDMABuf, calls{dup, close1}, trace.Sound},
		"both closed":           {trace.KindDMABuf, calls{dup, close1, close2}, gone},
		"close_range":           {trace.KindDMABuf, calls{dup, all}, gone},
	} {
		t.Run(name, func(t *testing.T) {
			l := start(t, trace.Process{})
			apply(t, l, acquireOf(c.kind, 1, 1))
			for _, e := range c.calls {
				e.Kind = c.kind
				e.Process = 1
				e.Time = l.Now + time.Millisecond
				l = restored(t, l)
				apply(t, l, &e)
			}
			got := gone
			for o := range l.Processes[1].Accounts[c.kind].Objects() {
				got = o.Condition
			}
			if got != c.want {
				t.Errorf("the condition is %d, want %d (%d is for gone)", got, c.want, gone)
			}
		})
	}
}

func TestTheEndOfOneOfSeveralContextsOnlyRaisesDoubt(t *testing.T) {
	onContext := func(op trace.Op, handle uint64, at time.Duration) *trace.Event {
		return &trace.Event{Op: op, Kind: trace.KindCUDADevice, Process: 1, Handle: handle, Time: at}
	}
	l := start(t, trace.Process{})
	apply(t, l,
		onContext(trace.OpOpenContext, 1, 0),
		acquireOf(trace.KindCUDADevice, 1, 1), // which is older than the second context
		onContext(trace.OpOpenContext, 2, 2*time.Second),
		acquireOf(trace.KindCUDADevice, 3, 1),
		onContext(trace.OpCloseContext, 2, 4*time.Second))
	a := l.Processes[1].Accounts[trace.KindCUDADevice]
	if a.Live.Count != 2 || a.PossiblyReleased != 1 {
		t.Errorf("after one context: %+v", a.Totals)
	}
	apply(t, l, onContext(trace.OpCloseContext, 1, 5*time.Second))
	if a.Live.Count != 0 || a.PossiblyReleased != 0 || a.ImplicitlyReleased != 2 {
		t.Errorf("after both: %+v", a.Totals)
	}
}
