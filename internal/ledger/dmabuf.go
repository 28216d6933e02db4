package ledger

import "github.com/mrtrace/mrtrace/internal/trace"

// A dma-buf is a descriptor for a range of GPU memory, which can be registered in place of the
// addresses. It pins nothing for an adapter, so it does not count as registered GPU memory,
// and a new owner of its addresses does it no harm.

const dmaBufKind = trace.KindDMABuf

func (o *Object) isDMABuf() bool { return o.Kind == dmaBufKind }

// isRepeat reports whether a new object is one more descriptor of a range that has an open one, and so no more memory.
func (o *Object) isRepeat() bool {
	return o.isDMABuf() && o.account.copies.ranges.has(o.rangeKey().tableKey())
}

// locateInDMABuf gives a registration of a dma-buf its real address, if the buffer is known.
// The address in the call is only what the adapter will be told.
func (o *Object) locateInDMABuf(e *trace.Event) {
	buffer := o.account.process.descriptors[uint64(e.Descriptor)]
	if buffer != nil && buffer.isDMABuf() {
		o.Address = buffer.Address + e.Offset
	}
}
