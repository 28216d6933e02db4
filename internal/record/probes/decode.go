package probes

import (
	"github.com/mrtrace/mrtrace/internal/cpu"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Values is what was read for one call.
type Values struct {
	Fields [FieldCount]uint64
	Blob   [64]byte
	File   uint64 // identifies the file behind the descriptor, or is 0
	Result uint64
	Errno  int32
	Failed bool
	// Whether any field, or the blob, could not be read.
	UnreadableField, UnreadableBlob bool
	// Device is for Decode to set: the name of the call's device, if it has one. It can point into Blob.
	Device []byte
}

// Decode fills in what a call did. It leaves the event's time, process, thread, stack and device to the caller.
func (p *Probe) Decode(e *trace.Event, v *Values) {
	e.Op = p.Op
	e.Kind = p.Kind
	e.Flags = p.Flags

	e.Handle = v.Fields[Handle]
	e.Address = v.Fields[Address]
	e.Length = v.Fields[Length]
	e.Offset = v.Fields[Offset]
	e.Descriptor = int32(v.Fields[Descriptor])
	e.Access = uint32(v.Fields[Access])
	e.LKey = uint32(v.Fields[LKey])
	e.RKey = uint32(v.Fields[RKey])
	e.Domain = v.Fields[Domain]
	e.Context = v.Fields[Context]
	p.removeTags(e)

	if v.UnreadableField || v.UnreadableBlob {
		e.Flags |= trace.FlagUnreadable
	}
	if v.Failed {
		e.Flags |= trace.FlagFailed
		e.Error = p.errorOf(v)
	}
	if p.Refine != nil {
		p.Refine(e, v)
	}
}

// removeTags makes pointers to memory comparable with the addresses of mappings.
func (p *Probe) removeTags(e *trace.Event) {
	e.Address = cpu.Untagged(e.Address)
	if p.Sampled || p.Kind.Has(trace.FreedByAddress) {
		e.Handle = cpu.Untagged(e.Handle)
	}
	if p.Op == trace.OpResize {
		e.Offset = cpu.Untagged(e.Offset) // the old block
	}
}

func (p *Probe) errorOf(v *Values) int32 {
	// A status of -1 only says to look at errno.
	if status := int32(v.Result); p.Result == Status && status > 0 {
		return status
	}
	return v.Errno
}

// multiplyLengthByExtra is the Refine of a function that takes a size and a count.
func multiplyLengthByExtra(e *trace.Event, v *Values) { e.Length *= v.Fields[Extra] }
