package preload

import (
	"math"
	"math/rand/v2"
	"time"
)

// The library sends more samples than a trace has room for. Each is kept with some chance, and its
// weight is divided by that chance, so that sums stay unbiased.

// allowance is a token bucket. The zero time is the trace's start.
type allowance struct {
	perSecond, burst float64

	used float64 // what has not been earned back yet; it can exceed the burst
	at   time.Duration
}

// left returns what may be spent now. It is negative while there is a debt.
func (a *allowance) left(now time.Duration) float64 {
	if now > a.at {
		a.used = max(a.used-a.perSecond*(now-a.at).Seconds(), 0)
		a.at = now
	}
	return a.burst - a.used
}

// spend forgives a debt that would take more than a second to earn back. The many stacks of a start would
// otherwise starve the work for minutes, and the table of stacks has its own bounds.
func (a *allowance) spend(amount float64) { a.used = min(a.used+amount, a.burst+a.perSecond) }

// leastBudget keeps every chance above zero, even while an allowance is in debt.
const leastBudget = 8

// shareOut gives each of some blocks its chance, so that about budget of them are kept. Half of the
// budget goes by bytes, which keeps large sums accurate. The other half goes evenly to the stacks, so
// that a busy one does not crowd out a quiet one.
func shareOut(blocks []*block, budget float64) {
	budget = max(budget, leastBudget)
	if float64(len(blocks)) <= budget {
		return
	}
	countByStack := map[*stack]float64{}
	for _, b := range blocks {
		countByStack[b.stack]++
	}
	bytes := make([]float64, len(blocks))
	rarities := make([]float64, len(blocks))
	for i, b := range blocks {
		bytes[i] = b.bytes()
		rarities[i] = 1 / countByStack[b.stack]
	}
	perByte := scaleFor(bytes, budget/2)
	perRarity := scaleFor(rarities, budget/2)
	for i, b := range blocks {
		b.chance = min(perByte*bytes[i]+perRarity*rarities[i], 1)
	}
}

// scaleFor returns about the k for which the chances min(1, k*size) add up to a budget, and never more.
// The sizes are positive, and more than the budget.
func scaleFor(sizes []float64, budget float64) float64 {
	const maxRounds = 8
	var scale float64
	for range maxRounds {
		var certain, rest float64
		for _, size := range sizes {
			if scale*size >= 1 {
				certain++
			} else {
				rest += size
			}
		}
		next := (budget - certain) / rest
		if next <= scale {
			break
		}
		scale = next
	}
	return scale
}

// draw returns the weight with which a block goes into the trace, or 0 if it is left out.
func draw(b *block, random *rand.Rand) uint32 {
	if b.chance < 1 && random.Float64() >= b.chance {
		return 0
	}
	// Rounding up with the chance of the fraction leaves the mean as it is.
	rounded := math.Floor(float64(b.weight)/b.chance + random.Float64())
	return uint32(min(rounded, math.MaxUint32))
}
