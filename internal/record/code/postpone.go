package code

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// The preloaded library brings thousands of stacks, whose lines could take much of a CPU from the job.

// postponedRequest has no module until its location has been named.
type postponedRequest struct {
	module  *moduleSymbols
	address uint64
}

func (sy *symbolizer) restAfter(cost time.Duration) {
	select {
	case <-time.After(min(restFactor*cost, longestRest)):
	case <-sy.isAwaited:
	}
}

// postpone is called before the request for a location whose lines may never be needed.
func (sy *symbolizer) postpone(location trace.ID) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	sy.postponed[location] = postponedRequest{}
}

// hasten undoes postpone, for those of the locations that it was called for.
func (sy *symbolizer) hasten(locations []trace.ID) {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	for _, location := range locations {
		if r := sy.postponed[location]; r.module != nil {
			sy.requestLines(r.module, symbolRequest{location, r.address})
		}
		delete(sy.postponed, location)
	}
}

// hastenAllButLarge is for the end of a recording, when one batch can serve all that is left of a module.
func (sy *symbolizer) hastenAllButLarge() {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	sy.postponesFrom = largeDebugData
	for location, r := range sy.postponed {
		if r.module != nil && r.module.table.DebugSize() < largeDebugData {
			sy.requestLines(r.module, symbolRequest{location, r.address})
			delete(sy.postponed, location)
		}
	}
}
