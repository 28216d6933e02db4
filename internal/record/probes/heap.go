package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// heap is malloc and its family, with what jemalloc, tcmalloc and mimalloc add to it. Probes leave
// in the order of the rows, so the functions that are called most come first.
var heap = library{
	name: "libc",
	common: func(p *Probe) {
		p.Kind = trace.KindHeap
		p.Opaque = true
		p.Sampled = true
		readSizeWords(p)
	},
	refine: finishBlock,
	rows: []Probe{
		frees("free", "_ZdlPvm", "_ZdlPv"),
		allocates(arg(0), "malloc", "_Znwm"),
		{
			Symbol: "calloc", aliases: []string{"mi_calloc"}, Op: trace.OpAcquire, Result: Pointer,
			Fields: Fields{Handle: result, Extra: arg(0), Length: arg(1)},
			Refine: multiplyLengthByExtra,
		},
		{
			Symbol: "realloc", aliases: []string{"rallocx", "mi_realloc", "mi_realloc_aligned"},
			Op: trace.OpResize, Result: Pointer,
			Fields: Fields{Handle: result, Offset: arg(0), Length: arg(1)},
		},
		{
			Symbol: "posix_memalign", Op: trace.OpAcquire, Result: Status,
			Fields: Fields{Handle: out(0), Length: arg(2)},
		},
		allocates(arg(1), "memalign", "aligned_alloc"),

		// The other forms of operator delete and operator new: for arrays, aligned, and nothrow.
		frees("_ZdaPv", "_ZdaPvm", "_ZdlPvRKSt9nothrow_t", "_ZdaPvRKSt9nothrow_t",
			"_ZdlPvSt11align_val_t", "_ZdaPvSt11align_val_t", "_ZdlPvmSt11align_val_t", "_ZdaPvmSt11align_val_t",
			"_ZdlPvSt11align_val_tRKSt9nothrow_t", "_ZdaPvSt11align_val_tRKSt9nothrow_t"),
		allocates(arg(0), "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t",
			"_ZnwmSt11align_val_t", "_ZnamSt11align_val_t",
			"_ZnwmSt11align_val_tRKSt9nothrow_t", "_ZnamSt11align_val_tRKSt9nothrow_t"),

		frees("free_sized", "free_aligned_sized", "cfree", "dallocx", "sdallocx",
			"mi_free", "mi_free_size", "mi_free_size_aligned", "mi_free_aligned", "mi_free_small"),
		allocates(arg(0), "valloc", "pvalloc", "mallocx", "mi_malloc", "mi_zalloc", "mi_malloc_aligned", "mi_new"),
	},
}

// frees is the row of functions that free their first argument.
func frees(symbol string, aliases ...string) Probe {
	return Probe{Symbol: symbol, aliases: aliases, Op: trace.OpRelease, Result: Void, Fields: Fields{Handle: arg(0)}}
}

// allocates is the row of functions that return a block of some size.
func allocates(size Source, symbol string, aliases ...string) Probe {
	return Probe{
		Symbol: symbol, aliases: aliases, Op: trace.OpAcquire, Result: Pointer,
		Fields: Fields{Handle: result, Length: size},
	}
}

// glibc keeps a block's size in the word before it.
const (
	sizeWordOffset = -8
	// The size words of the block that a call frees and of the one that it returns go in two fields
	// that a block has no other use for.
	oldSizeWord = Domain
	newSizeWord = Mask
)

func readSizeWords(p *Probe) {
	if p.Op != trace.OpAcquire {
		p.Fields[oldSizeWord] = arg(0).at(sizeWordOffset)
	}
	if p.Op != trace.OpRelease {
		p.Fields[newSizeWord] = p.Fields[Handle].at(sizeWordOffset)
	}
}

func finishBlock(e *trace.Event, _ *Values) {
	e.Domain = 0 // oldSizeWord
	// Only the size words can be unreadable, as before a null pointer.
	e.Flags &^= trace.FlagUnreadable

	// realloc to a size of 0 frees the block. Its NULL is no failure.
	if e.Op == trace.OpResize && e.Handle == 0 && e.Length == 0 {
		e.Op = trace.OpRelease
		e.Handle = e.Offset
		e.Offset = 0
		e.Flags = 0
		e.Error = 0
	}
}

// HeapBlocks returns how many bytes of glibc's heaps a call of a sampled function has freed and taken.
// A block that has a mapping of its own takes none. Under another allocator the results mean nothing.
func HeapBlocks(v *Values) (freed, allocated int64) {
	return sizeInHeap(v.Fields[oldSizeWord]), sizeInHeap(v.Fields[newSizeWord])
}

func sizeInHeap(sizeWord uint64) int64 {
	const (
		flagBits    = 7
		isMapped    = 2
		implausible = 1 << 40
	)
	if sizeWord&isMapped != 0 || sizeWord >= implausible {
		return 0
	}
	return int64(sizeWord &^ flagBits)
}
