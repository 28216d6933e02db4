package ledger

import (
	"math"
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

// onsets says when the conditions of a site's live objects began.
type onsets struct {
	byTime tree[trace.Amount]
	total  trace.Amount
}

func (o *onsets) add(since time.Duration, by trace.Amount) {
	o.total = o.total.Plus(by)
	key := uint64(since)
	if amount := o.byTime.get(key).Plus(by); amount.Count > 0 {
		o.byTime.set(key, amount)
	} else {
		o.byTime.remove(key)
	}
}

// LastingBy returns a troubled site's objects whose condition outlasted the grace
// period, or has done so by now, and when the first of them began.
func (site *Site) LastingBy(now time.Duration) (amount trace.Amount, since time.Duration) {
	amount = site.Lasting
	since = now
	if amount.Count > 0 {
		since = site.LastingSince
	}
	live := site.onsets
	if live == nil || live.byTime.isEmpty() {
		return amount, since
	}
	earliest := time.Duration(live.byTime.lowest())
	if now-earliest <= Grace {
		return amount, since
	}
	// Those within the grace period are the few, so take them from the total.
	amount = amount.Plus(live.total)
	live.byTime.descend(math.MaxUint64, func(began uint64, recent trace.Amount) bool {
		if now-time.Duration(began) > Grace {
			return false
		}
		amount = amount.Minus(recent)
		return true
	})
	return amount, min(since, earliest)
}

// setCondition replaces an object's condition, and returns the site that counts the new one.
// Other is the stack of the second party.
func (o *Object) setCondition(condition trace.Condition, other trace.ID, at time.Duration) *Site {
	if o.Condition != trace.Sound {
		o.countCondition(at, -1)
	}
	o.Condition = condition
	links := o.ensureLinks()
	links.other = other
	links.since = at
	site := o.countCondition(at, 1)
	site.Acquired = site.Acquired.Plus(o.amount())
	return site
}

// clearCondition ends an object's condition, if it has one, and counts it as Lasting if that is late.
func (o *Object) clearCondition(at time.Duration) {
	if o.Condition == trace.Sound {
		return
	}
	site := o.countCondition(at, -1)
	since := o.links.since
	if at-since > Grace && !o.account.hasJustAcquired(since, at) {
		o.account.countLasting(site, o.amount(), since, at)
	}
	o.Condition = trace.Sound
	o.links.other = 0
	o.links.since = 0
}

// countCondition adds an object to the site of its condition with 1, and takes it out with -1.
func (o *Object) countCondition(at time.Duration, sign int64) *Site {
	site := o.account.site(siteKey{
		stack: o.Stack, device: o.Device, other: o.links.other, condition: uint32(o.Condition),
	})
	by := o.signedAmount(sign)
	o.account.move(site, at, by)
	if site.onsets == nil {
		site.onsets = &onsets{}
	}
	site.onsets.add(o.links.since, by)
	if sign < 0 {
		o.account.retire(site, bornAt(o.links.since, o.amount()), at)
	}
	return site
}

// hasJustAcquired reports whether the first acquire since a time was within the grace period before now.
func (a *Account) hasJustAcquired(since, now time.Duration) bool {
	lastWasFirst := a.EarlierAcquire <= since && since <= a.LastAcquire
	return lastWasFirst && now-a.LastAcquire <= Grace
}

// countLasting counts a condition that began at since and has ended only now.
func (a *Account) countLasting(site *Site, amount trace.Amount, since, now time.Duration) {
	if site.Lasting.Count == 0 {
		site.LastingSince = since
	}
	site.Lasting = site.Lasting.Plus(amount)
	if a.LastAcquire >= since {
		return
	}
	// The first acquire is yet to come, and may excuse it.
	for len(a.lateEnds) > 0 && now-a.lateEnds[0].at > Grace {
		a.lateEnds = a.lateEnds[1:]
	}
	a.lateEnds = append(a.lateEnds, lateEnd{site, amount, now})
}

// noteAcquire excuses the conditions that ended just before. It takes acquires within the grace
// period of each other as one.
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
