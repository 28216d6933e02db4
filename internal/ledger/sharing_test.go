package ledger

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// world is a naive model of a process that registers buffers of several kinds, and of a peer that imports them.
type world struct {
	random  *rand.Rand
	now     time.Duration
	handles uint64
	buffers map[uint64]*trace.Event // by address
	held    []*borrower
}

// borrower is a registration or an import.
type borrower struct {
	trace.Event
	buffer uint64
}

const (
	bufferPages = 4
	bufferCount = 12
)

var bufferKinds = []trace.Kind{
	trace.KindHost, trace.KindCUDADevice, trace.KindCUDAPinned, trace.KindCUDAManaged, trace.KindCUDAVMM,
	trace.KindHost,
}

func (w *world) event(op trace.Op, kind trace.Kind, handle, address, length uint64) *trace.Event {
	return &trace.Event{
		Op: op, Kind: kind, Process: 1, Time: w.now, Handle: handle, Address: address, Length: length,
		Stack: 1 + trace.ID(w.random.IntN(stackCount)),
	}
}

// turn changes the condition of what borrows a buffer. The reuse of an address means nothing to an import.
func (w *world) turn(buffer uint64, to trace.Condition, from ...trace.Condition) {
	for _, h := range w.held {
		isAffected := to == trace.MemoryFreed || h.Kind == trace.KindMR
		if h.buffer == buffer && slices.Contains(from, h.Condition) && isAffected {
			h.Condition = to
			h.Since = w.now
		}
	}
}

func (w *world) allocate(address uint64, kind trace.Kind) []*trace.Event {
	w.handles++
	e := w.event(trace.OpAcquire, kind, address, address, bufferPages*basePage)
	w.buffers[address] = e
	w.turn(address, trace.AddressReused, trace.MemoryFreed)
	if kind != trace.KindCUDAVMM {
		return []*trace.Event{e}
	}
	e.Handle = w.handles
	e.Address = 0
	e.Flags = trace.FlagOutlivesContext
	return []*trace.Event{e, w.event(trace.OpMap, kind, e.Handle, address, e.Length)}
}

func (w *world) free(address uint64) []*trace.Event {
	b := w.buffers[address]
	delete(w.buffers, address)
	w.turn(address, trace.MemoryFreed, trace.Sound, trace.Duplicate)
	unmap := w.event(trace.OpUnmap, b.Kind, 0, address, b.Length)
	switch b.Kind {
	case trace.KindHost:
		return []*trace.Event{unmap}
	case trace.KindCUDAVMM:
		return []*trace.Event{w.event(trace.OpRelease, b.Kind, b.Handle, 0, 0), unmap}
	}
	return []*trace.Event{w.event(trace.OpRelease, trace.KindCUDADevice, address, 0, 0)}
}

func (w *world) register(address uint64) []*trace.Event {
	w.handles++
	offset := w.random.Uint64N(2) * basePage
	length := (1 + w.random.Uint64N(3)) * basePage
	e := w.event(trace.OpAcquire, trace.KindMR, w.handles, address+offset, length)
	e.Device = 1
	e.Domain = 1 + w.random.Uint64N(2)
	e.Context = 1 + w.random.Uint64N(3)
	e.LKey = uint32(w.handles)
	if w.handles > 300 { // a second adapter comes late
		e.Device += trace.ID(w.random.IntN(2))
	}
	h := &borrower{*e, address}
	if kind := w.buffers[address].Kind; kind != trace.KindHost && kind != trace.KindCUDAPinned {
		h.Flags = trace.FlagOnGPU
	}
	isTwin := func(o *borrower) bool {
		hasItsMemory := o.Condition == trace.Sound || o.Condition == trace.Duplicate
		return o.Address == e.Address && o.Length == e.Length && o.Domain == e.Domain && hasItsMemory
	}
	if slices.ContainsFunc(w.held, isTwin) {
		h.Condition = trace.Duplicate
		h.Since = w.now
	}
	w.held = append(w.held, h)
	return []*trace.Event{e}
}

func (w *world) share(address uint64) []*trace.Event {
	w.handles++
	export := w.event(trace.OpExport, trace.KindCUDAIPC, 0, address, 0)
	export.Token = w.handles
	open := w.event(trace.OpAcquire, trace.KindCUDAIPC, w.handles<<32, w.handles<<32, 0)
	open.Token = w.handles
	open.Process = 2
	open.Flags = trace.FlagImported
	w.held = append(w.held, &borrower{*open, address})
	w.held[len(w.held)-1].Length = bufferPages * basePage
	return []*trace.Event{export, open}
}

// step often leaves the time as it is, as order must not depend on it.
func (w *world) step() []*trace.Event {
	w.now += time.Duration(w.random.IntN(2)) * 20 * time.Millisecond
	n := w.random.Uint64N(bufferCount)
	address := (1 + n) * bufferPages * basePage
	switch choice := w.random.IntN(100); {
	case w.buffers[address] == nil:
		return w.allocate(address, bufferKinds[int(n)%len(bufferKinds)])
	case choice < 5:
		return w.free(address)
	case choice == 5:
		e := w.event(trace.OpCloseContext, trace.KindMR, 0, 0, 0)
		e.Context = 1 + w.random.Uint64N(4)
		w.held = slices.DeleteFunc(w.held, func(h *borrower) bool { return h.Context == e.Context })
		return []*trace.Event{e}
	case choice < 30 && len(w.held) > 0:
		i := w.random.IntN(len(w.held))
		e := w.event(trace.OpRelease, w.held[i].Kind, w.held[i].Handle, 0, 0)
		e.Process = w.held[i].Process
		w.held = slices.Delete(w.held, i, i+1)
		return []*trace.Event{e}
	case choice < 50 && w.buffers[address].Kind == trace.KindCUDADevice:
		return w.share(address)
	}
	return w.register(address)
}

// sums are what a report takes from a ledger's objects.
type sums map[[3]any]trace.Amount

func (s sums) add(what string, kind trace.Kind, condition trace.Condition, amount trace.Amount) {
	if key := [3]any{what, kind, condition}; amount != (trace.Amount{}) {
		s[key] = s[key].Plus(amount)
	}
}

func (w *world) sums() sums {
	s := sums{}
	onGPU := [3]map[uint64]bool{{}, {}, {}} // the pages, by adapter
	for _, b := range w.buffers {
		s.add("live", b.Kind, trace.Sound, trace.Amount{Count: 1, Bytes: b.Bytes()})
	}
	for _, h := range w.held {
		amount := trace.Amount{Count: 1, Bytes: h.Bytes()}
		s.add("live", h.Kind, trace.Sound, amount)
		if h.Condition != trace.Sound {
			s.add("live", h.Kind, h.Condition, amount)
			if w.now-h.Since > Grace {
				s.add("lasting", h.Kind, h.Condition, amount)
			}
		}
		for page := h.Address; h.Has(trace.FlagOnGPU) && page < h.Address+h.Length; page += basePage {
			onGPU[0][page] = true
			onGPU[h.Device][page] = true
		}
	}
	for device, pages := range onGPU {
		covered := trace.Amount{Bytes: int64(len(pages)) * basePage}
		s.add(fmt.Sprint("on the GPU for ", device), trace.KindMR, trace.Sound, covered)
	}
	return s
}

// sumsOf leaves out the conditions that have ended, which it takes from another ledger of the same events.
func sumsOf(l, ended *Ledger) sums {
	s := sums{}
	for _, p := range l.Processes[1:] {
		for kind, a := range p.Accounts {
			for i, site := range a.allSites() {
				lasting, _ := site.LastingBy(l.Now)
				s.add("live", kind, site.Condition, site.Live)
				over := ended.Processes[p.ID].Accounts[kind].allSites()[i].Lasting
				s.add("lasting", kind, site.Condition, lasting.Minus(over))
			}
			for device := range trace.ID(3) {
				s.add(fmt.Sprint("on the GPU for ", device), kind, trace.Sound, trace.Amount{Bytes: a.OnGPU(device)})
			}
		}
	}
	return s
}

func TestSharedMemoryAgainstANaiveModelAndAcrossCheckpoints(t *testing.T) {
	for seed := range seeds(10) {
		w := world{random: rand.New(rand.NewPCG(seed, 4)), buffers: map[uint64]*trace.Event{}}
		whole := start(t, trace.Process{}, trace.Process{})
		resumed := start(t, trace.Process{}, trace.Process{})
		for step := 1; step <= 1500; step++ {
			for _, e := range w.step() {
				apply(t, whole, e)
				apply(t, resumed, e)
			}
			if step%300 != 0 {
				continue
			}
			resumed = restored(t, resumed)
			for name, got := range map[string]sums{
				"whole":   sumsOf(whole, whole),
				"resumed": sumsOf(resumed, resumed),
				"brief":   sumsOf(replayed(t, written(t, whole.Brief)), whole),
			} {
				if want := w.sums(); !maps.Equal(got, want) {
					t.Fatalf("seed %d, step %d: the %s ledger has\n%v, want\n%v", seed, step, name, got, want)
				}
			}
			if !bytes.Equal(written(t, resumed.Checkpoint), written(t, restored(t, resumed).Checkpoint)) {
				t.Fatalf("seed %d, step %d: one state gave two checkpoints", seed, step)
			}
		}
	}
}
