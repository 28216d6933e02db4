package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// These rows are probed only on request, as a job can call them millions of
// times a second. operator new is not among them: an exception that passes a
// return probe aborts the process.

func allocator(symbol string, op trace.Op, style Result, fields Fields) Probe {
	return Probe{Library: "libc", Symbol: symbol, Op: op, Kind: trace.KindHeap, Result: style, Fields: fields, Opaque: true}
}

var heapTable = []Probe{
	allocator("free", trace.OpRelease, Void, Fields{Handle: arg(0)}),
	allocator("realloc", trace.OpResize, Pointer, Fields{Handle: result, Offset: arg(0), Length: arg(1)}).refined(func(e *trace.Event, _ *Values) {
		if e.Handle == 0 && e.Length == 0 { // which frees
			e.Op, e.Handle, e.Offset, e.Flags, e.Error = trace.OpRelease, e.Offset, 0, 0, 0
		}
	}),
	allocator("malloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(0)}),
	allocator("calloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(0), Extra: arg(1)}).
		refined(func(e *trace.Event, v *Values) { e.Length *= v.Fields[Extra] }),
	allocator("posix_memalign", trace.OpAcquire, Status, Fields{Handle: out(0), Length: arg(2)}),
	allocator("memalign", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(1)}),
	allocator("aligned_alloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(1)}),
	allocator("valloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(0)}),
}
