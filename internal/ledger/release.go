package ledger

import "github.com/mrtrace/mrtrace/internal/trace"

func (a *Account) release(e *trace.Event) {
	o := a.find(e)
	if o == nil {
		a = a.accountForRelease(e)
		o = a.find(e)
	}
	switch {
	case o == nil && a.unknownRetains > 0:
		a.unknownRetains--
	case o == nil:
		a.Released++
		a.releaseUnknown(e)
	case o.Kind.Has(trace.SharedByHandle):
		o.dropReference(e)
	default:
		a.Released += o.weight()
		o.remove(e)
		if o.links == nil { // so nothing refers to it
			a.spare = o
		}
	}
}

// accountForRelease returns the account that a release concerns, as one CUDA function frees
// several kinds. Where none has the object, that is one that still waits for a release.
func (a *Account) accountForRelease(e *trace.Event) *Account {
	if !a.Kind.Has(trace.FreedByAddress) || a.find(e) != nil {
		return a
	}
	likeliest := a
	for other := range a.process.accounts {
		if !other.Kind.Has(trace.FreedByAddress) {
			continue
		}
		if other.find(e) != nil {
			return other
		}
		if likeliest.Superseded == 0 && other.Superseded > 0 {
			likeliest = other
		}
	}
	return likeliest
}

// releaseUnknown explains the release of a handle that the account does not have.
func (a *Account) releaseUnknown(e *trace.Event) {
	o := a.findForeignRegion(e)
	switch {
	case o != nil:
		o.remove(e)
		if o.account != a {
			o.account.ImplicitlyReleased++
		}
	case a.Superseded > 0: // this is the release that was late
		a.Superseded--
	default:
		a.UnknownReleases++
		(*History)(&a.UnknownHistory).Record(e.Time, trace.Amount{Count: -a.UnknownReleases}, 0, 1)
	}
}

// vanish ends an object that the kernel no longer lists.
func (a *Account) vanish(e *trace.Event) {
	if o := a.find(e); o != nil {
		a.Vanished++
		o.remove(e)
	}
}
