package calls

import (
	"cmp"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Descriptors from First to Last were closed or, with IsCopy, Last became a copy of First.
// They may be ones that only have the number of one that was followed.
type Descriptors struct {
	First, Last uint32
	IsCopy      bool
}

// Write records the change if one of the descriptors stands for an object. The event has its time, process and thread.
func (d Descriptors) Write(recorder *record.Recorder, e *trace.Event) {
	held := recorder.Ledger.Processes[e.Process]
	first := uint64(d.First)
	last := uint64(d.Last)
	e.Handle = first
	if d.IsCopy {
		e.Op = trace.OpCopyDescriptor
		e.Descriptor = int32(d.Last)
		e.Kind = cmp.Or(held.KindOfDescriptors(first, first), held.KindOfDescriptors(last, last))
	} else {
		e.Op = trace.OpCloseDescriptors
		e.Length = last - first + 1
		e.Kind = held.KindOfDescriptors(first, last)
	}
	if e.Kind != 0 {
		recorder.Write(e)
	}
}
