package ledger

import (
	"maps"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Closing a device, as ibv_close_device does, frees the objects of its context. A job can open
// and close devices all the time, so that must not mean a search of all that it holds.

// openDevice is an account's objects in one device context.
// Those of a large one are not listed: finding them pays for the search.
type openDevice struct {
	context uint64
	objects table[*Object]
	isLarge bool
}

// A device is large with more than smallDevice objects, and more than one in largeDeviceShare of the account's.
const (
	smallDevice      = 64
	largeDeviceShare = 16
)

// device returns nil for a context that has had no object.
func (a *Account) device(context uint64) *openDevice {
	if a.recentDevice == nil || a.recentDevice.context != context {
		a.recentDevice = a.devices[context]
	}
	return a.recentDevice
}

func (a *Account) joinDevice(o *Object) {
	if o.Context == 0 || o.isAdopted {
		return
	}
	d := a.device(o.Context)
	if d == nil {
		d = &openDevice{context: o.Context}
		put(&a.devices, o.Context, d)
	}
	if d.objects.count > max(smallDevice, a.objects.count/largeDeviceShare) {
		d.objects = table[*Object]{}
		d.isLarge = true
	}
	if !d.isLarge {
		d.objects.add(o)
	}
}

func (a *Account) leaveDevice(o *Object) {
	if d := a.device(o.Context); d != nil && !d.isLarge && !o.isAdopted {
		d.objects.remove(o.Handle)
	}
}

// releaseContainer ends a domain or a context itself. The event's own kind is that of the regions in it.
func (p *Process) releaseContainer(kind trace.Kind, e *trace.Event) {
	if e.Kind == regionKind && p.Watches(kind) {
		p.account(kind).release(e)
	}
}

// closeDevice ends a context's objects, of every kind that the event's interface makes.
func (p *Process) closeDevice(e *trace.Event) {
	api := e.Kind.Info().API
	isOneLibrary := api != 0 && api != trace.APIOther
	for a := range p.accounts {
		isOfSameAPI := isOneLibrary && a.Kind.Info().API == api && !a.Kind.Has(trace.EndsWithContext)
		if a.Kind == e.Kind || isOfSameAPI {
			a.closeDevice(e)
		}
	}
}

func (a *Account) closeDevice(e *trace.Event) {
	maps.DeleteFunc(a.views, func(_ uint64, view *trace.Event) bool { return view.Context == e.Context })
	objects := a.objectsInDevice(e.Context)
	delete(a.devices, e.Context)
	a.recentDevice = nil
	for _, o := range objects {
		if o.Time <= startOf(e) {
			o.removeImplicitly(e)
		} else {
			a.joinDevice(o) // it is of the next device, which got the same address
		}
	}
}

// objectsInDevice returns the oldest first. Context 0 stands for the objects that name none.
func (a *Account) objectsInDevice(context uint64) []*Object {
	d := a.devices[context]
	if d == nil && context != 0 {
		return nil
	}
	candidates := &a.objects
	if d != nil && !d.isLarge {
		candidates = &d.objects
	}
	return oldestMatching(candidates.all, func(o *Object) bool { return o.Context == context })
}
