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

// onsets says when the conditions of a troubled site's live objects began.
type onsets struct {
	byTime tree[trace.Amount]
	total  trace.Amount
}

func (o *Object) troubledSite() *Site {
	return o.account.site(siteKey{stack: o.Stack, device: o.Device, other: o.ties.other, condition: uint32(o.Condition)})
}

// countTrouble adds an object to its troubled site with 1, and takes it out with -1.
func (o *Object) countTrouble(at time.Duration, sign int64) *Site {
	site, by, since := o.troubledSite(), trace.Amount{Count: sign, Bytes: sign * o.Bytes()}, uint64(o.ties.since)
	if o.account.move(site, at, by); site.onsets == nil {
		site.onsets = &onsets{}
	}
	site.onsets.total = site.onsets.total.Plus(by)
	if amount := site.onsets.byTime.get(since).Plus(by); amount.Count > 0 {
		site.onsets.byTime.set(since, amount)
	} else {
		site.onsets.byTime.remove(since)
	}
	return site
}

func (o *Object) enter(condition trace.Condition, other trace.ID, at time.Duration) *Site {
	if o.Condition != trace.Sound {
		o.countTrouble(at, -1)
	}
	t := o.tied()
	o.Condition, t.other, t.since = condition, other, at
	site := o.countTrouble(at, 1)
	site.Acquired = site.Acquired.Plus(o.amount())
	return site
}

func (o *Object) recover(at time.Duration) {
	if o.Condition == trace.Sound {
		return
	}
	a, site, since := o.account, o.countTrouble(at, -1), o.ties.since
	// The first acquire after it began, if that was just now.
	justAcquired := at-a.LastAcquire <= Grace && a.LastAcquire >= since && a.EarlierAcquire <= since
	if at-since > Grace && !justAcquired {
		if site.Lasting.Count == 0 {
			site.LastingSince = since
		}
		site.Lasting = site.Lasting.Plus(o.amount())
		if a.LastAcquire < since {
			for len(a.lateEnds) > 0 && at-a.lateEnds[0].at > Grace {
				a.lateEnds = a.lateEnds[1:]
			}
			a.lateEnds = append(a.lateEnds, lateEnd{site, o.amount(), at})
		}
	}
	o.Condition, o.ties.other, o.ties.since = trace.Sound, 0, 0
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

// LastingBy returns a troubled site's objects whose condition outlasted the grace
// period, or has done so by now, and when the first of them began.
func (site *Site) LastingBy(now time.Duration) (amount trace.Amount, since time.Duration) {
	amount, since = site.Lasting, now
	if amount.Count > 0 {
		since = site.LastingSince
	}
	live := site.onsets
	if live == nil || live.byTime.isEmpty() || now-time.Duration(live.byTime.lowest()) <= Grace {
		return amount, since
	}
	amount = amount.Plus(live.total)
	live.byTime.descend(math.MaxUint64, func(began uint64, recent trace.Amount) bool {
		if now-time.Duration(began) > Grace {
			return false
		}
		amount = amount.Minus(recent)
		return true
	})
	return amount, min(since, time.Duration(live.byTime.lowest()))
}
