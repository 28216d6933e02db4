package probes

import (
	"strings"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Probe is one row of the table. It needs a Symbol, an Op, a Kind, a Result and Fields.
type Probe struct {
	// Symbol is the function's name.
	Symbol string
	// aliases are other functions with the same arguments and meaning. Each gets a copy of the row.
	aliases []string
	// Version is the symbol version whose arguments the row describes, if the library has versions.
	Version string
	// Library is where the function usually lives. Any file that defines it is probed.
	Library string

	// Op is what a call does, and Kind what it does it to.
	Op   trace.Op
	Kind trace.Kind
	// Also lists other kinds that a call can affect.
	Also []trace.Kind
	// Flags are those that every call has.
	Flags trace.Flags

	// Result is how the function reports failure.
	Result Result
	// Fields says where the values of a call are.
	Fields Fields
	// Blob is where 64 bytes are that Refine needs: a device's name, or an IPC handle.
	Blob Source
	// FollowsDescriptor has the Descriptor field's copies and closes recorded.
	FollowsDescriptor bool
	// Refine, unless nil, finishes an event whose meaning depends on the arguments. It sets no Op for no news.
	Refine func(*trace.Event, *Values)

	// Hooking says whether the function's first bytes can be probed.
	Hooking Hooking
	// Opaque functions own whatever they call of other opaque ones: the inner calls are not recorded.
	Opaque bool
	// Waits is for a function in which a thread is often cancelled. The unwinding would stop at a return probe.
	Waits bool
	// IsPolled is for one that fails whenever there is nothing to return. Those calls are not recorded.
	IsPolled bool
	// Sampled functions are probed only for a short time, as a job can call them millions of times a second.
	Sampled bool
}

// Result is how a function reports failure.
type Result int

// The styles of result.
const (
	Pointer Result = iota + 1 // it returns NULL, and sets errno
	Status                    // it returns an int that is not 0
	Void                      // it can't fail
)

// Hooking says whether other libraries patch a function's first bytes.
type Hooking int

// The cases.
const (
	NeverHooked Hooking = iota
	MayBeHooked         // no hook is known, and its first bytes are avoided where that is simple
	Hooked              // its first bytes are never probed
)

// Name returns what stacks call the function.
func (p *Probe) Name() string {
	switch {
	case strings.HasPrefix(p.Symbol, "_Znw"):
		return "operator new"
	case strings.HasPrefix(p.Symbol, "_Zna"):
		return "operator new[]"
	}
	return p.Symbol
}

// EndsAtEntry reports whether a call is recorded as it starts. A free has no result to wait for.
func (p *Probe) EndsAtEntry() bool { return p.Sampled && p.Result == Void }

// WantsStack reports whether successful calls are worth their stack.
func (p *Probe) WantsStack() bool {
	if p.Op == trace.OpAcquire || p.Op == trace.OpResize {
		return true
	}
	// A free's is needed if it turns out to leave a registration behind, and RDMA's objects have
	// no memory of their own to free.
	return !p.Sampled && p.Kind.Info().Overlaps != trace.BorrowedHere && !p.Kind.IsVerbsObject()
}

// Releases reports whether missing these calls would make objects look leaked.
func (p *Probe) Releases() bool {
	switch p.Op {
	case trace.OpRelease, trace.OpResize, trace.OpCloseDomain, trace.OpCloseContext, trace.OpDropContext, trace.OpUnmap:
		return true
	default:
		return false
	}
}

// Family is equal for rows that do the same, and so may wrap each other.
func (p *Probe) Family() uint16 { return uint16(p.Kind)<<8 | uint16(p.Op) }

// Kinds lists the kinds that a call can affect.
func (p *Probe) Kinds() []trace.Kind { return append([]trace.Kind{p.Kind}, p.Also...) }

// Sources lists all that is read for a call: the fields in their order, and then the blob.
func (p *Probe) Sources() []Source { return append(p.Fields[:], p.Blob) }
