// Package probes is the table of probed functions: where their arguments are,
// and what a call of each means. To support another allocator, add a row.
package probes

import (
	"bytes"
	"slices"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Probe is one row of the table.
type Probe struct {
	Library string // where the function usually lives; any file that defines it is probed
	Symbol  string
	Version string
	Op      trace.Op
	Kind    trace.Kind
	Also    []trace.Kind // other kinds that a call can affect
	Flags   trace.Flags  // that every call has
	Result  Result
	Fields  Fields
	// Blob is where 64 bytes are that go with the call: a device's name, or an IPC handle.
	Blob    Source
	Hooking Hooking
	// Opaque functions own whatever they call of other opaque ones.
	Opaque bool
	// FollowsDescriptor has the Descriptor field's copies and closes recorded.
	FollowsDescriptor bool
	// Refine finishes an event whose meaning depends on the arguments.
	Refine func(*trace.Event, *Values)
}

// Hooking says whether other libraries patch a function's first bytes.
type Hooking int

// The cases.
const (
	NeverHooked Hooking = iota
	// MayBeHooked has no known hook. Its first bytes are avoided where that is simple.
	MayBeHooked
	Hooked
)

// Result is how a function reports failure.
type Result int

// The styles of result.
const (
	Pointer Result = iota // NULL, with errno
	Status                // anything but 0
	Void
)

// Field is a value to read for a call.
type Field int

// The fields. Mask and Extra are for Refine alone.
const (
	Handle Field = iota
	Address
	Length
	Offset
	Descriptor
	Access
	LKey
	RKey
	Domain
	Context
	Mask
	Extra
	FieldCount
)

// Fields says where each field is. One that is left out is 0.
type Fields [FieldCount]Source

// Source is where a value is: an argument or the result, then any loads.
type Source struct {
	Set      bool
	Argument int      // from 0, or one of the constants below
	Loads    []uint16 // offsets, in two's complement
	Narrow   bool     // 32 bits
	AtReturn bool
}

// These stand for the function's result, and for the address of the arguments on the stack.
const (
	ResultValue    = -1
	StackArguments = -2
)

func arg(index int) Source { return Source{Set: true, Argument: index} }

var result = Source{Set: true, Argument: ResultValue, AtReturn: true}

// at loads the field at an offset from the pointer s.
func (s Source) at(offset uint16) Source {
	s.Loads = append(slices.Clone(s.Loads), offset)
	return s
}

func (s Source) int32() Source {
	s.Narrow = true
	return s
}

func (s Source) afterwards() Source {
	s.AtReturn = true
	return s
}

// WantsStack reports whether successful calls are worth their stack. A free's is
// needed if it turns out to leave a registration behind.
func (p *Probe) WantsStack() bool {
	return p.Op == trace.OpAcquire || p.Op == trace.OpResize || p.Kind != trace.KindMR && p.Kind != trace.KindGDR && p.Kind != trace.KindHeap
}

// Releases reports whether missing these calls would make objects look leaked.
func (p *Probe) Releases() bool {
	return p.Op == trace.OpRelease || p.Op == trace.OpResize || p.Op == trace.OpCloseContext || p.Op == trace.OpDropContext || p.Op == trace.OpUnmap
}

// Kinds lists the kinds that a call can affect.
func (p *Probe) Kinds() []trace.Kind { return append([]trace.Kind{p.Kind}, p.Also...) }

// needs is how many bytes of each argument the row reads.
func (p *Probe) needs() (sizes [entry.ArgumentRegisters]int) {
	for _, s := range append(p.Fields[:], p.Blob) {
		if !s.Set || s.Argument < 0 {
			continue
		}
		size := 8
		if s.Narrow && len(s.Loads) == 0 {
			size = 4
		}
		sizes[s.Argument] = max(sizes[s.Argument], size)
	}
	return sizes
}

// Values is what was read for one call.
type Values struct {
	Fields [FieldCount]uint64
	Blob   [64]byte
	File   uint64 // the kernel's address of the file behind the descriptor
	Result uint64
	Errno  int32
	Failed bool
	// Whether any field, or the blob, could not be read.
	UnreadableField, UnreadableBlob bool
	// Device is for Decode to set: the name of the call's device, if it has one.
	Device []byte
}

// Decode fills in what a call did.
func (p *Probe) Decode(e *trace.Event, v *Values) {
	f := &v.Fields
	e.Op, e.Kind, e.Flags = p.Op, p.Kind, p.Flags
	e.Handle, e.Address, e.Length, e.Offset = f[Handle], f[Address], f[Length], f[Offset]
	e.Descriptor, e.Access, e.LKey, e.RKey = int32(f[Descriptor]), uint32(f[Access]), uint32(f[LKey]), uint32(f[RKey])
	e.Domain, e.Context = f[Domain], f[Context]
	if v.UnreadableField || v.UnreadableBlob {
		e.Flags |= trace.FlagUnreadable
	}
	if v.Failed {
		e.Flags |= trace.FlagFailed
		// A status of -1 only says to look at errno.
		if e.Error = v.Errno; p.Result == Status && int32(v.Result) > 0 {
			e.Error = int32(v.Result)
		}
	}
	if p.Kind == trace.KindMR {
		v.Device, _, _ = bytes.Cut(v.Blob[:], []byte{0})
	}
	if p.Refine != nil {
		p.Refine(e, v)
	}
	if p.Kind == trace.KindMR && e.Access&accessOnDemand != 0 {
		e.Flags |= trace.FlagOnDemand
	}
}

// Table has every probed function. A row's index is its number in the BPF programs.
var Table = slices.Concat(verbsTable, mlx5Table, cudaTable, gdrcopyTable, heapTable)
