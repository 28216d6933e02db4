package ledger

import (
	"cmp"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Object is a live object: what is still needed of the event that acquired it, kept up to date.
// The fields are as in trace.Event. There can be millions, so it is held to 64 bytes. Once it has
// ended its memory may be another's, so don't keep the pointer across an Apply.
type Object struct {
	*group
	Time                    time.Duration
	Handle, Address, Length uint64
	links                   *links // nil for most
	LKey                    uint32
	Flags                   trace.Flags
	slot                    int32 // its place in an overlapIndex
	Condition               trace.Condition
	isAdopted               bool // older than the probes, so the handle is not known
	isCounted               bool // among its range's copies
	isDangling              bool // says which overlapIndex it is in
}

// group is what the objects of one site usually have in common, and so store once.
type group struct {
	account *Account
	site    *Site
	attributes
}

// attributes are the fields of an event that seldom differ between the calls from one stack.
type attributes struct {
	Domain, Context uint64
	Stack, Device   trace.ID
	Access          uint32
	Weight          uint32
	Kind            trace.Kind
}

// groupOf returns one of a site's latest groups if that has the attributes, or else a new one.
func (a *Account) groupOf(site *Site, wanted attributes) *group {
	for _, known := range site.groups {
		if known != nil && known.attributes == wanted {
			return known
		}
	}
	copy(site.groups[1:], site.groups[:])
	site.groups[0] = &group{account: a, site: site, attributes: wanted}
	return site.groups[0]
}

func (a *Account) newObject(e *trace.Event) *Object {
	o := a.spare
	a.spare = nil
	if o == nil {
		o = &Object{}
	}
	site := a.site(siteKey{stack: e.Stack, device: e.Device})
	common := attributes{
		Domain: e.Domain, Context: e.Context, Stack: e.Stack, Device: e.Device, Access: e.Access, Kind: e.Kind,
	}
	if a.IsSampled() && e.Bytes() < trace.ImpossibleLength/int64(max(e.Weight, 1)) {
		common.Weight = e.Weight
	}
	*o = Object{
		group:     a.groupOf(site, common),
		Time:      e.Time,
		Handle:    e.Handle,
		Address:   e.Address,
		Length:    e.Length,
		LKey:      e.LKey,
		Flags:     e.Flags,
		isAdopted: e.Op == trace.OpAdopt,
	}
	if e.Other != 0 {
		o.ensureLinks().other = e.Other
	}
	if e.Token != 0 || e.References != 0 || e.Has(trace.FlagDescriptor) {
		s := o.ensureSharing()
		s.token = e.Token
		s.references = e.References
		s.descriptor = e.Descriptor
	}
	return o
}

// event returns the event that would acquire the object again, as it is now.
func (o *Object) event() trace.Event {
	s := o.sharingOrZero()
	e := trace.Event{
		Op:         trace.OpAcquire,
		Process:    o.account.Process,
		Kind:       o.Kind,
		Time:       o.Time,
		Handle:     o.Handle,
		Address:    o.Address,
		Length:     o.Length,
		Domain:     o.Domain,
		Context:    o.Context,
		Stack:      o.Stack,
		Device:     o.Device,
		Access:     o.Access,
		Weight:     o.Weight,
		LKey:       o.LKey,
		RKey:       o.LKey,
		Flags:      o.Flags,
		Condition:  o.Condition,
		Token:      s.token,
		References: s.references,
		Descriptor: s.descriptor,
	}
	if o.Has(trace.FlagDMABuf) && !o.Has(trace.FlagDescriptor) {
		e.Descriptor = noDescriptor // its address is known by now, and the number can be another buffer's
	}
	if o.isAdopted {
		e.Op = trace.OpAdopt
	}
	if o.links != nil {
		e.Other = o.links.other
		e.Since = o.links.since
	}
	return e
}

// Has reports whether any of the flags is set.
func (o *Object) Has(flags trace.Flags) bool { return o.Flags&flags != 0 }

// Bytes is the memory that the object holds, as requested.
func (o *Object) Bytes() int64 { return trace.BytesHeld(o.Length, o.Flags) }

func (o *Object) amount() trace.Amount { return o.signedAmount(1) }

// signedAmount is what adding the object changes with 1, and taking it out with -1.
func (o *Object) signedAmount(sign int64) trace.Amount {
	count := sign * o.weight()
	return trace.Amount{Count: count, Bytes: count * o.Bytes()}
}

func (o *Object) span() span { return spanOf(o.Address, uint64(o.Bytes())) }

func (o *Object) tableKey() uint64 {
	if o.isAdopted {
		return o.Key().number()
	}
	return o.Handle
}

// oldestFirst tells any two objects apart, so that one trace always gives one result.
func oldestFirst(a, b *Object) int {
	if a.Time != b.Time {
		return cmp.Compare(a.Time, b.Time)
	}
	return cmp.Or(
		cmp.Compare(a.account.Process, b.account.Process),
		cmp.Compare(a.Kind, b.Kind),
		falseFirst(a.isAdopted, b.isAdopted),
		cmp.Compare(a.tableKey(), b.tableKey()))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
