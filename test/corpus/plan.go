// Package corpus draws jobs whose truth is known, writes their traces and
// scores the analyzer on them. docs/accuracy.md gives the method.
package corpus

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// never is the end of what is not released. Times are in seconds.
var never = math.Inf(1)

// lifetime is one object of the site that is judged.
type lifetime struct {
	born, ends float64
	leaks      bool
	caller     int
}

// plan is a job, and the part of it that a tracer sees.
type plan struct {
	random             *rand.Rand
	length, work       float64 // the teardown comes between the two
	attach, detach     float64
	lossShare          float64
	lossFrom, lossTo   float64
	releasesAtTeardown bool
	settled            float64 // when a healthy job has first shown that it is bounded
	lifetimes          []lifetime
	story              string
}

// between is uniform on a logarithmic scale.
func (p *plan) between(low, high float64) float64 {
	return low * math.Pow(high/low, p.random.Float64())
}

func (p *plan) chance(share float64) bool { return p.random.Float64() < share }

func (p *plan) tell(format string, args ...any) { p.story += ", " + fmt.Sprintf(format, args...) }

func newPlan(random *rand.Rand, leaks, hasBounds bool) *plan {
	p := &plan{random: random}
	p.length = p.between(1, 86400)
	p.work, p.detach, p.releasesAtTeardown = p.length*(1-0.03*random.Float64()), never, p.chance(0.5)
	p.story = fmt.Sprintf("%.0f s", p.length)
	if p.chance(0.4) {
		if p.attach = p.work * 0.7 * random.Float64(); p.chance(0.6) {
			p.detach = p.attach + (p.work-p.attach)*(0.3+0.7*random.Float64())
		}
		p.tell("traced from %.1f to %.1f", p.attach, min(p.detach, p.length))
	}
	if p.chance(0.25) {
		if p.lossShare, p.lossTo = p.between(0.0005, 0.05), never; p.chance(0.5) { // or all in one burst
			p.lossFrom = p.work * random.Float64()
			p.lossShare, p.lossTo = 1, p.lossFrom+p.work*p.lossShare
		}
		p.tell("loses events")
	}
	if p.chance(0.6) {
		p.warmUp()
	}
	calls := p.arrivals()
	switch {
	case leaks:
		p.leak(calls)
	case !hasBounds || p.chance(0.25):
		p.churn(calls)
	case p.chance(0.5):
		p.cache(calls)
	case p.chance(0.7):
		p.sawtooth(calls)
	default:
		p.step(calls)
	}
	slices.SortStableFunc(p.lifetimes, func(a, b lifetime) int { return cmp.Compare(a.born, b.born) })
	return p
}

func (p *plan) add(born, ends float64, leaks bool) {
	p.lifetimes = append(p.lifetimes, lifetime{born, max(ends, born+8*moment), leaks, p.random.IntN(3)})
}

func (p *plan) pool(from, to float64) {
	count := int(p.between(1, 500))
	for i := range count {
		p.add(from+(to-from)*float64(i)/float64(count), never, false)
	}
	p.settled = max(p.settled, to)
	p.tell("a pool of %d from %.1f to %.1f", count, from, to)
}

func (p *plan) warmUp() { p.pool(0, p.work*p.between(0.001, 0.15)) }

// arrivals are like clockwork, at random or in bursts, in up to four phases with their own rates.
func (p *plan) arrivals() (times []float64) {
	count, phases, style := p.between(300, 10000), 1+p.random.IntN(4), p.random.IntN(3)
	burst := map[bool]int{true: 2 + p.random.IntN(8), false: 1}[style == 2]
	for phase := range phases {
		from, to := p.work*float64(phase)/float64(phases), p.work*float64(phase+1)/float64(phases)
		pause := p.work / count * p.between(0.6, 1.7) * float64(burst)
		for at := from; at < to; {
			for i := range burst {
				times = append(times, at+pause*float64(i)/1000)
			}
			if style == 1 {
				at += pause * p.random.ExpFloat64()
			} else {
				at += pause
			}
		}
	}
	p.tell("%d calls %s in %d phases", len(times), []string{"like clockwork", "at random", "in bursts"}[style], phases)
	return times
}

// inFlight returns how long each object that is released lives.
func (p *plan) inFlight(calls []float64) func() float64 {
	number := p.between(0.05, 20)
	p.tell("%.1f in flight", number)
	return func() float64 { return p.random.ExpFloat64() * number * p.work / float64(len(calls)) }
}

func (p *plan) churn(calls []float64) {
	life := p.inFlight(calls)
	for _, at := range calls {
		p.add(at, min(at+life(), max(p.work, at)), false)
	}
}

func (p *plan) leak(calls []float64) {
	share, onset, life := p.between(0.01, 1), 0.0, p.inFlight(calls)
	if p.chance(0.3) {
		onset = p.work * 0.5 * p.random.Float64()
	}
	p.tell("%.1f%% leak from %.1f on", 100*share, onset)
	for _, at := range calls {
		if at >= onset && p.chance(share) {
			p.add(at, never, true)
		} else {
			p.add(at, min(at+life(), max(p.work, at)), false)
		}
	}
}

// cache evicts its oldest entry, or any.
func (p *plan) cache(calls []float64) {
	capacity, isRandom := max(int(float64(len(calls))*p.between(0.005, 1.2)), 2), p.chance(0.5)
	if p.tell("a cache of %d", capacity); capacity >= len(calls) {
		p.settled = never
	}
	var entries []int
	for i, at := range calls {
		if len(entries) < capacity {
			entries, p.settled = append(entries, len(p.lifetimes)), max(p.settled, at)
		} else {
			slot := i % capacity
			if isRandom {
				slot = p.random.IntN(capacity)
			}
			p.lifetimes[entries[slot]].ends, entries[slot] = at, len(p.lifetimes)
		}
		p.add(at, never, false)
	}
}

func (p *plan) sawtooth(calls []float64) {
	period := p.work * p.between(0.01, 0.6)
	p.tell("teeth of %.1f s", period)
	for _, at := range calls {
		p.add(at, (math.Floor(at/period)+1)*period, false)
	}
	p.settled = max(p.settled, (math.Floor(p.attach/period)+1)*period)
}

func (p *plan) step(calls []float64) {
	from := p.work * 0.9 * p.random.Float64()
	settled := p.settled
	if p.pool(from, from+p.work*p.between(0.0001, 0.05)); from > p.detach {
		p.settled = settled
	}
	p.churn(calls)
}

// end is where the part of the work that is traced ends.
func (p *plan) end() float64 { return min(p.work, p.detach) }
