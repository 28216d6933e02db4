package ledger

import (
	"cmp"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Object is a live object: what is still needed of the event that acquired it,
// kept up to date. There can be millions, so it is held to 64 bytes. Once it has ended, its memory may be another's.
type Object struct {
	*family
	Time                    time.Duration
	Handle, Address, Length uint64
	ties                    *ties // nil for most
	LKey                    uint32
	Flags                   trace.Flags
	slot                    int32 // see overlaps
	Condition               trace.Condition
	isAdopted               bool // older than the probes, so the handle is not known
	isCounted               bool // among its range's copies
	isOrphan                bool // says which overlaps it is in
}

// family is what the objects of one site usually have in common, and share.
type family struct {
	account *Account
	site    *Site
	traits
}

// traits are the fields of an event that seldom differ between the calls from one stack.
type traits struct {
	Domain, Context uint64
	Stack, Device   trace.ID
	Access          uint32
	Kind            trace.Kind
}

func (a *Account) familyOf(site *Site, wanted traits) *family {
	for _, known := range site.families {
		if known != nil && known.traits == wanted {
			return known
		}
	}
	copy(site.families[1:], site.families[:])
	site.families[0] = &family{a, site, wanted}
	return site.families[0]
}

func (a *Account) newObject(e *trace.Event) *Object {
	site := a.site(siteKey{stack: e.Stack, device: e.Device})
	o := a.spare
	if a.spare = nil; o == nil {
		o = &Object{}
	}
	*o = Object{
		family: a.familyOf(site, traits{e.Domain, e.Context, e.Stack, e.Device, e.Access, e.Kind}),
		Time:   e.Time, Handle: e.Handle, Address: e.Address, Length: e.Length, LKey: e.LKey, Flags: e.Flags, isAdopted: e.Op == trace.OpAdopt,
	}
	if e.Other != 0 {
		o.tied().other = e.Other
	}
	if e.Token != 0 || e.References != 0 || e.Has(trace.FlagDescriptor) {
		s := o.shared()
		s.token, s.references, s.descriptor = e.Token, e.References, e.Descriptor
	}
	return o
}

// event would acquire the object again, as it is now.
func (o *Object) event() trace.Event {
	s := o.readSharing()
	e := trace.Event{
		Op: trace.OpAcquire, Process: o.account.Process, Kind: o.Kind, Time: o.Time, Handle: o.Handle, Address: o.Address, Length: o.Length,
		Domain: o.Domain, Context: o.Context, Stack: o.Stack, Device: o.Device, Access: o.Access, LKey: o.LKey, RKey: o.LKey, Flags: o.Flags,
		Condition: o.Condition, Token: s.token, References: s.references, Descriptor: s.descriptor,
	}
	if o.Has(trace.FlagDMABuf) && !o.Has(trace.FlagDescriptor) {
		e.Descriptor = -1 // its address is known by now, and the number can be another buffer's
	}
	if o.isAdopted {
		e.Op = trace.OpAdopt
	}
	if o.ties != nil {
		e.Other, e.Since = o.ties.other, o.ties.since
	}
	return e
}

// Key is how the kernel knows a region.
type Key struct {
	Device trace.ID
	LKey   uint32
}

func keyOf(e *trace.Event) Key { return Key{e.Device, e.LKey} }

func (k Key) number() uint64 { return uint64(k.Device)<<32 | uint64(k.LKey) }

// Key returns the object's key.
func (o *Object) Key() Key { return Key{o.Device, o.LKey} }

func (o *Object) tableKey() uint64 {
	if o.isAdopted {
		return o.Key().number()
	}
	return o.Handle
}

// Has reports whether any of the flags is set.
func (o *Object) Has(flags trace.Flags) bool { return o.Flags&flags != 0 }

// Bytes is the memory that the object holds, as requested.
func (o *Object) Bytes() int64 { return trace.BytesHeld(o.Length, o.Flags) }

func (o *Object) amount() trace.Amount { return trace.Amount{Count: 1, Bytes: o.Bytes()} }

func (o *Object) span() span { return spanOf(o.Address, uint64(o.Bytes())) }

// oldestFirst tells any two objects apart, so that one trace always gives one result.
func oldestFirst(a, b *Object) int {
	if a.Time != b.Time {
		return cmp.Compare(a.Time, b.Time)
	}
	return cmp.Or(cmp.Compare(a.account.Process, b.account.Process), cmp.Compare(a.Kind, b.Kind), falseFirst(a.isAdopted, b.isAdopted),
		cmp.Compare(a.tableKey(), b.tableKey()))
}

func falseFirst(a, b bool) int {
	if a == b {
		return 0
	} else if b {
		return -1
	}
	return 1
}
