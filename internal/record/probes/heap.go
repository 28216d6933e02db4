package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// These rows are probed only for a short time, as a job can call them millions of
// times a second. operator new is not among them: an exception that passes a
// return probe aborts the process.

// glibc keeps a block's size in the word before it.
const (
	sizeWord         = 1<<16 - 8
	oldSize, newSize = Domain, Mask
)

func allocator(symbol string, op trace.Op, style Result, fields Fields) Probe {
	if op != trace.OpAcquire {
		fields[oldSize] = arg(0).at(sizeWord)
	}
	if op != trace.OpRelease {
		fields[newSize] = fields[Handle].at(sizeWord)
	}
	return Probe{Library: "libc", Symbol: symbol, Op: op, Kind: trace.KindHeap, Result: style, Fields: fields, Opaque: true, Refine: finishBlock}
}

func finishBlock(e *trace.Event, _ *Values) {
	// Only the size words can be unreadable, as before a null pointer.
	e.Domain, e.Flags = 0, e.Flags&^trace.FlagUnreadable
	if e.Op == trace.OpResize && e.Handle == 0 && e.Length == 0 { // which frees
		e.Op, e.Handle, e.Offset, e.Flags, e.Error = trace.OpRelease, e.Offset, 0, 0, 0
	}
}

// HeapBlocks returns how much of glibc's heaps a call has freed and taken. A block that has a mapping of its own takes none.
func HeapBlocks(v *Values) (freed, allocated int64) {
	size := func(word uint64) int64 {
		const flags, isMapped, largest = 7, 2, 1 << 40
		if word&isMapped != 0 || word >= largest {
			return 0
		}
		return int64(word &^ flags)
	}
	return size(v.Fields[oldSize]), size(v.Fields[newSize])
}

var heapTable = []Probe{
	allocator("free", trace.OpRelease, Void, Fields{Handle: arg(0)}),
	allocator("realloc", trace.OpResize, Pointer, Fields{Handle: result, Offset: arg(0), Length: arg(1)}),
	allocator("malloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(0)}),
	allocator("calloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(1), Extra: arg(0)}).refined(func(e *trace.Event, v *Values) {
		finishBlock(e, v)
		e.Length *= v.Fields[Extra]
	}),
	allocator("posix_memalign", trace.OpAcquire, Status, Fields{Handle: out(0), Length: arg(2)}),
	allocator("memalign", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(1)}),
	allocator("aligned_alloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(1)}),
	allocator("valloc", trace.OpAcquire, Pointer, Fields{Handle: result, Length: arg(0)}),
}
