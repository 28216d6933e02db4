package ledger

import (
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// Grace is how long a condition may last and mean nothing. Caches let go
// lazily, so one that ends this close to the process's next acquire is fine too.
const Grace = time.Second

// lateEnd is a condition that ended late, unless an acquire follows at once.
type lateEnd struct {
	site   *Site
	amount trace.Amount
	at     time.Duration
}

func (o *Object) troubledSite() *Site {
	return o.account.site(siteKey{stack: o.Stack, device: o.Device, other: o.Other, condition: o.Condition})
}

func (o *Object) enter(condition trace.Condition, other trace.ID, at time.Duration) {
	if o.Condition != trace.Sound {
		o.account.move(o.troubledSite(), at, trace.Amount{}.Minus(o.amount()))
	}
	o.Condition, o.Other, o.Since = condition, other, at
	site := o.troubledSite()
	site.Acquired = site.Acquired.Plus(o.amount())
	o.account.move(site, at, o.amount())
}

func (o *Object) recover(at time.Duration) {
	if o.Condition == trace.Sound {
		return
	}
	a, site := o.account, o.troubledSite()
	a.move(site, at, trace.Amount{}.Minus(o.amount()))
	// The first acquire after it began, if that was just now.
	justAcquired := at-a.LastAcquire <= Grace && a.LastAcquire >= o.Since && a.EarlierAcquire <= o.Since
	if at-o.Since > Grace && !justAcquired {
		if site.Lasting.Count == 0 {
			site.LastingSince = o.Since
		}
		site.Lasting = site.Lasting.Plus(o.amount())
		if a.LastAcquire < o.Since {
			a.lateEnds = append(slices.DeleteFunc(a.lateEnds, func(end lateEnd) bool { return at-end.at > Grace }), lateEnd{site, o.amount(), at})
		}
	}
	o.Condition, o.Other, o.Since = trace.Sound, 0, 0
}

// noteAcquire takes acquires within the grace period of each other as one.
func (a *Account) noteAcquire(at time.Duration) {
	for _, end := range a.lateEnds {
		if at-end.at <= Grace {
			end.site.Lasting = end.site.Lasting.Minus(end.amount)
		}
	}
	a.lateEnds = nil
	if at-a.LastAcquire > Grace {
		a.EarlierAcquire = a.LastAcquire
	} else {
		a.EarlierAcquire = max(a.EarlierAcquire, at-Grace)
	}
	a.LastAcquire = at
}

// Lasting returns a troubled site's objects whose condition outlasted the grace
// period, or has done so by now, and when the first of them began.
func (a *Account) Lasting(site *Site, now time.Duration) (amount trace.Amount, since time.Duration) {
	amount, since = site.Lasting, now
	if amount.Count > 0 {
		since = site.LastingSince
	}
	if site.Live.Count == 0 {
		return amount, since
	}
	for object := range a.Objects() {
		if object.Condition != trace.Sound && object.troubledSite() == site && now-object.Since > Grace {
			amount, since = amount.Plus(object.amount()), min(since, object.Since)
		}
	}
	return amount, since
}
