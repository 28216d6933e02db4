package probes

import "github.com/mrtrace/mrtrace/internal/trace"

// heap is malloc and its family. operator new is not among them: an exception that passes a
// return probe aborts the process.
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
		{
			Symbol: "free", Op: trace.OpRelease, Result: Void,
			Fields: Fields{Handle: arg(0)},
		},
		{
			Symbol: "realloc", Op: trace.OpResize, Result: Pointer,
			Fields: Fields{Handle: result, Offset: arg(0), Length: arg(1)},
		},
		{
			Symbol: "malloc", Op: trace.OpAcquire, Result: Pointer,
			Fields: Fields{Handle: result, Length: arg(0)},
		},
		{
			Symbol: "calloc", Op: trace.OpAcquire, Result: Pointer,
			Fields: Fields{Handle: result, Extra: arg(0), Length: arg(1)},
			Refine: multiplyLengthByExtra,
		},
		{
			Symbol: "posix_memalign", Op: trace.OpAcquire, Result: Status,
			Fields: Fields{Handle: out(0), Length: arg(2)},
		},
		{
			Symbol: "memalign", aliases: []string{"aligned_alloc"}, Op: trace.OpAcquire, Result: Pointer,
			Fields: Fields{Handle: result, Length: arg(1)},
		},
		{
			Symbol: "valloc", Op: trace.OpAcquire, Result: Pointer,
			Fields: Fields{Handle: result, Length: arg(0)},
		},
	},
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
// A block that has a mapping of its own takes none.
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
