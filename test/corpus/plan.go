package corpus

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// Times are in seconds from the job's start.
const moment = 1e-6

// never is the end of what is not released.
var never = math.Inf(1)

// lifetime is one object of the site that is judged.
type lifetime struct {
	born, ends float64
	leaks      bool
	caller     int // of the site
}

// plan is a job, and the part of it that a tracer sees.
type plan struct {
	random *rand.Rand
	// The work ends first, and the teardown comes between that and the job's end.
	work, length       float64
	releasesAtTeardown bool

	attach, detach float64
	// The tracer loses this share of the events between two times.
	lossShare        float64
	lossFrom, lossTo float64

	lifetimes []lifetime // in the order of their births
	settled   float64    // when a healthy job has first shown that it is bounded
	idleFrom  float64    // when the job stops making calls, if it goes on after that
	story     string     // what was drawn, in words
}

// between is uniform on a logarithmic scale.
func (p *plan) between(low, high float64) float64 {
	return low * math.Pow(high/low, p.random.Float64())
}

func (p *plan) chance(share float64) bool { return p.random.Float64() < share }

func (p *plan) tell(format string, args ...any) { p.story += ", " + fmt.Sprintf(format, args...) }

// end is where the part of the work that is traced ends.
func (p *plan) end() float64 { return min(p.work, p.detach) }

// newPlan draws a job. With hasBounds, a healthy one can be a cache, a sawtooth or a late pool.
func newPlan(random *rand.Rand, leaks, hasBounds bool) *plan {
	const day = 86400
	p := &plan{random: random, detach: never, idleFrom: never}
	p.length = p.between(1, day)
	p.work = p.length * (1 - 0.03*random.Float64())
	p.releasesAtTeardown = p.chance(0.5)
	p.story = fmt.Sprintf("%.0f s", p.length)
	if p.chance(0.4) {
		p.attachLate()
	}
	if p.chance(0.25) {
		p.loseEvents()
	}
	if p.chance(0.6) {
		p.pool(0, p.work*p.between(0.001, 0.15)) // a warm-up
	}
	calls := p.arrivals()
	switch {
	case leaks:
		p.anyLeak(calls, hasBounds)
	case !hasBounds || p.chance(0.25):
		p.churn(calls)
	case p.chance(0.1):
		p.cache(calls, 0.5)
	case p.chance(0.5):
		p.cache(calls, p.between(0.005, 1.2))
	case p.chance(0.7):
		p.sawtooth(calls)
	default:
		p.latePool(calls)
	}
	slices.SortStableFunc(p.lifetimes, func(a, b lifetime) int { return cmp.Compare(a.born, b.born) })
	return p
}

func (p *plan) attachLate() {
	p.attach = p.work * 0.7 * p.random.Float64()
	if p.chance(0.6) {
		p.detach = p.attach + (p.work-p.attach)*(0.3+0.7*p.random.Float64())
	}
	p.tell("traced from %.1f to %.1f", p.attach, min(p.detach, p.length))
}

// loseEvents loses a share of them, either evenly or all in one burst.
func (p *plan) loseEvents() {
	p.lossShare = p.between(0.0005, 0.05)
	p.lossTo = never
	if p.chance(0.5) {
		p.lossFrom = p.work * p.random.Float64()
		p.lossTo = p.lossFrom + p.work*p.lossShare
		p.lossShare = 1
	}
	p.tell("loses events")
}

func (p *plan) add(born, ends float64, leaks bool) {
	l := lifetime{born: born, ends: max(ends, born+8*moment), leaks: leaks, caller: p.random.IntN(callers)}
	p.lifetimes = append(p.lifetimes, l)
}

// The ways in which calls arrive.
const (
	likeClockwork = iota
	atRandom
	inBursts
)

var arrivalWords = []string{likeClockwork: "like clockwork", atRandom: "at random", inBursts: "in bursts"}

// arrivals draws the times of the calls, in up to four phases with their own rates.
func (p *plan) arrivals() (times []float64) {
	count := p.between(300, 10000)
	phases := 1 + p.random.IntN(4)
	style := p.random.IntN(len(arrivalWords))
	burst := 2 + p.random.IntN(8)
	if style != inBursts {
		burst = 1
	}
	for phase := range phases {
		from := p.work * float64(phase) / float64(phases)
		to := p.work * float64(phase+1) / float64(phases)
		pause := p.work / count * p.between(0.6, 1.7) * float64(burst)
		for at := from; at < to; {
			for i := range burst {
				times = append(times, at+pause*float64(i)/1000)
			}
			if style == atRandom {
				at += pause * p.random.ExpFloat64()
			} else {
				at += pause
			}
		}
	}
	p.tell("%d calls %s in %d phases", len(times), arrivalWords[style], phases)
	return times
}

// inFlight returns a function that adds an object which is released soon, and before the work ends.
func (p *plan) inFlight(calls []float64) (addBrief func(born float64)) {
	number := p.between(0.05, 20)
	p.tell("%.1f in flight", number)
	return func(born float64) {
		life := p.random.ExpFloat64() * number * p.work / float64(len(calls))
		p.add(born, min(born+life, max(p.work, born)), false)
	}
}

// The rest are the shapes that a job can have.

func (p *plan) pool(from, to float64) {
	count := int(p.between(1, 500))
	for i := range count {
		p.add(from+(to-from)*float64(i)/float64(count), never, false)
	}
	p.settled = max(p.settled, to)
	p.tell("a pool of %d from %.1f to %.1f", count, from, to)
}

func (p *plan) churn(calls []float64) {
	addBrief := p.inFlight(calls)
	for _, at := range calls {
		addBrief(at)
	}
}

func (p *plan) anyLeak(calls []float64, hasBounds bool) {
	const besideBatches, thenIdle, slowsDown = 0.15, 0.15, 0.1
	switch {
	case hasBounds && p.chance(besideBatches):
		p.leakBesideBatches(calls)
	case hasBounds && p.chance(thenIdle):
		p.leakAndIdle(calls)
	case p.chance(slowsDown):
		p.leak(p.slowingDown(calls), 1)
	default:
		p.leak(calls, 1)
	}
}

func (p *plan) leak(calls []float64, mostShare float64) {
	share := p.between(0.01, mostShare)
	addBrief := p.inFlight(calls)
	var onset float64
	if p.chance(0.3) {
		onset = p.work * 0.5 * p.random.Float64()
	}
	p.tell("%.1f%% leak from %.1f on", 100*share, onset)
	for _, at := range calls {
		if at >= onset && p.chance(share) {
			p.add(at, never, true)
		} else {
			addBrief(at)
		}
	}
}

// leakBesideBatches loses some objects of a site that releases the others together, at least three times in the trace.
func (p *plan) leakBesideBatches(calls []float64) {
	share := p.between(0.01, 0.5)
	period := (p.end() - p.attach) * p.between(0.01, 1.0/3)
	p.tell("%.1f%% leak beside teeth of %.1f s", 100*share, period)
	for _, at := range calls {
		if p.chance(share) {
			p.add(at, never, true)
		} else {
			p.add(at, (math.Floor(at/period)+1)*period, false)
		}
	}
}

// leakAndIdle is a service that loses some of its objects under load, and then gets no more requests.
func (p *plan) leakAndIdle(calls []float64) {
	p.idleFrom = p.attach + (p.end()-p.attach)*p.between(0.3, 0.9)
	p.leak(slices.DeleteFunc(calls, func(at float64) bool { return at >= p.idleFrom }), 0.7)
	p.tell("idle from %.1f on", p.idleFrom)
}

// slowingDown makes each step take longer in proportion to those before it, as when a job searches what it has leaked.
func (p *plan) slowingDown(calls []float64) []float64 {
	for i, at := range calls {
		calls[i] = at * at / p.work
	}
	p.tell("slows down")
	return calls
}

// cache has room for some share of the calls. It evicts its oldest entry, or any.
func (p *plan) cache(calls []float64, room float64) {
	capacity := max(int(float64(len(calls))*room), 2)
	evictsAny := p.chance(0.5)
	p.tell("a cache of %d", capacity)
	if capacity >= len(calls) {
		p.settled = never
	}
	var entries []int // indexes into the lifetimes
	for i, at := range calls {
		if len(entries) < capacity {
			entries = append(entries, len(p.lifetimes))
			p.settled = max(p.settled, at)
		} else {
			slot := i % capacity
			if evictsAny {
				slot = p.random.IntN(capacity)
			}
			p.lifetimes[entries[slot]].ends = at
			entries[slot] = len(p.lifetimes)
		}
		p.add(at, never, false)
	}
}

// sawtooth releases everything at the end of each period.
func (p *plan) sawtooth(calls []float64) {
	period := p.work * p.between(0.01, 0.6)
	p.tell("teeth of %.1f s", period)
	nextFall := func(at float64) float64 { return (math.Floor(at/period) + 1) * period }
	for _, at := range calls {
		p.add(at, nextFall(at), false)
	}
	p.settled = max(p.settled, nextFall(p.attach))
}

// latePool fills a pool in mid-run, beside the churn.
func (p *plan) latePool(calls []float64) {
	from := p.work * 0.9 * p.random.Float64()
	settledWithout := p.settled
	p.pool(from, from+p.work*p.between(0.0001, 0.05))
	if from > p.detach {
		p.settled = settledWithout
	}
	p.churn(calls)
}
