package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// The line that allocates the most is not always the one to change. An object's memory comes from the calls that
// use it too, and a helper that serves many callers leaks for only one of them.

// maker is a line whose call makes an object, with the host memory that it has taken.
type maker struct {
	stack *stacks.Stack // the heaviest
	sites sites.Group
	bytes int64
	// isSeenToPileUp says that an observation is about it.
	isSeenToPileUp bool
}

// makersIn lists those of a process, the largest first.
func makersIn(p *Process) (makers []*maker) {
	byLine := map[string]*maker{}
	heaviest := map[*maker]int64{}
	add := func(site *sites.Site, bytes int64, isObserved bool) {
		if objectOf(site.Stack, trace.KindHost) == nil || !site.Stack.HasLine() {
			return
		}
		key := lineKey(site.Stack)
		m := byLine[key]
		if m == nil {
			m = &maker{}
			byLine[key] = m
			makers = append(makers, m)
		}
		if m.stack == nil || bytes > heaviest[m] {
			m.stack = site.Stack
			heaviest[m] = bytes
		}
		if !isObserved {
			m.sites = append(m.sites, site)
		}
		m.bytes += bytes
		m.isSeenToPileUp = m.isSeenToPileUp || isObserved
	}
	for _, a := range p.Judged {
		if !a.Kind.IsHost() {
			continue
		}
		for _, site := range a.Exact {
			add(site, 0, false)
		}
		for _, o := range suspectsIn(a) {
			for _, site := range o.Sites {
				if o.isOfLines() && o.Shares[site].Count > 1 {
					add(site, o.Shares[site].Bytes, true)
				}
			}
		}
	}
	slices.SortStableFunc(makers, func(a, b *maker) int { return cmp.Compare(b.bytes, a.bytes) })
	return makers
}

// leadOf returns the stack to blame for an observation, or nil if that is the heaviest as it stands.
func leadOf(o *Observation, a *Account, makers []*maker) *stacks.Stack {
	stack := o.Stack()
	if a.Kind.IsHost() && stack.Call.Interface != nil && stack.Call.Makes == nil {
		if m := makerFor(o, makers); m != nil {
			return m.stack
		}
	}
	if caller := leakingCaller(o, a); caller > stack.Site {
		return stack.BlamedAt(caller)
	}
	return nil
}

// makerFor returns the line that makes the objects which an observation's call works on, if those pile up too.
func makerFor(o *Observation, makers []*maker) (best *maker) {
	stack := o.Stack()
	most := 0
	for _, m := range makers {
		if m.stack.Call.Interface != stack.Call.Interface {
			continue
		}
		isBeside := functionKey(m.stack) == functionKey(stack)
		// Messages come in whatever objects there are, and a request is no cause of what others do.
		if !isBeside && (isOfMessages(stack) || m.stack.Call.Makes.IsRequest && !o.isOfPool()) {
			continue
		}
		fitness := 1
		if isBeside {
			fitness += 2
		}
		if isOfOneType(m.stack.Call.Name, stack.Call.Name) {
			fitness++
		}
		if fitness > most && (m.isSeenToPileUp || risesThroughout(m.sites, o.Trend)) {
			best, most = m, fitness
		}
	}
	return best
}

// isOfOneType goes by the start of two calls' names, as in KSPCreate and KSPSolve, or MPI_Type_dup and MPI_Type_commit.
func isOfOneType(a, b string) bool {
	const enough = 3
	a, b = strings.TrimPrefix(a, "MPI_"), strings.TrimPrefix(b, "MPI_")
	return len(a) >= enough && strings.HasPrefix(b, a[:enough])
}

// leakingCaller looks through a helper. If one caller keeps all that a line makes, and others give theirs back, it
// returns the index of the user's frame at which the former parts from them all. Otherwise it returns -1.
func leakingCaller(o *Observation, a *Account) (caller int) {
	heaviest := o.Heaviest()
	stack := heaviest.Stack
	callers := stacks.SourceKey(stack.UserFrames())
	keepsAll := 2*o.Shares[heaviest].Count > heaviest.Acquired.Count && heaviest.Acquired.Count > 0
	ofCaller := o.Sites.Where(func(site *sites.Site) bool {
		return stacks.SourceKey(site.Stack.UserFrames()) == callers
	})
	isAlone := 3*bytesIn(ofCaller, o.Shares) >= 2*o.Amount().Bytes
	if o.Verdict != verdict.Leak || o.isOfPool() || stack.Own < 0 || !keepsAll || !isAlone {
		return -1
	}
	caller = -1
	for _, site := range a.Exact {
		const turnover = 8 // it has made so many times what it ever held
		other := site.Stack
		if other.Cause != stack.Cause || other.Own != stack.Own {
			continue
		}
		if site.Acquired.Count < turnover*max(site.History.Peak().Count, 1) {
			continue
		}
		parting := firstDifference(stack.Frames, other.Frames)
		if parting > stack.Own && parting < len(stack.Frames) {
			caller = max(caller, stack.NextOwn(parting-1))
		}
	}
	return caller
}

func firstDifference(a, b []stacks.Frame) (i int) {
	for i < min(len(a), len(b)) && stacks.SourceKey(a[i:i+1]) == stacks.SourceKey(b[i:i+1]) {
		i++
	}
	return i
}

// confirmArenas charges an interpreter's arenas to a leak of the function that keeps finding them full.
// That function's blocks were seen to stay, and the small objects that go with those have nowhere else to be.
func confirmArenas(p *Process) {
	heap := p.Account(trace.KindHeap)
	if heap == nil {
		return
	}
	for _, arenas := range suspectsIn(p.Account(trace.KindHost)) {
		if !arenas.Unconfirmed || arenas.Trend == nil || !arenas.Stack().IsInterpreters || !arenas.Stack().HasLine() {
			continue
		}
		i := slices.IndexFunc(heap.Found, func(o Observation) bool {
			isBeside := len(o.Lines) > 0 && functionKey(o.Stack()) == functionKey(arenas.Stack())
			return isBeside && o.Verdict == verdict.Leak && arenas.Trend.From >= o.Trend.From-o.Trend.Span()/4
		})
		if i < 0 {
			continue
		}
		blocks := &heap.Found[i]
		blocks.Evidence += " Python's arenas of small objects grew by " + units.Bytes(arenas.Amount().Bytes) +
			" under the same function, which counts here."
		arenas.Verdict = verdict.Leak
		arenas.Unconfirmed = false
		arenas.Lines = blocks.Lines
	}
}

// linkLines joins the growth of different kinds of memory that one line causes, or one function at one pace.
func (l *linker) linkLines(accounts []*Account) {
	var earlier []blamed
	for _, a := range accounts {
		var ofKind []blamed
		for _, o := range suspectsIn(a) {
			if len(o.Lines) > 0 {
				ofKind = append(ofKind, blamedOf(o))
			}
		}
		for _, b := range ofKind {
			for _, other := range earlier {
				if b.line == other.line || b.function == other.function && b.isBornWith(&other) {
					l.link(b.Observation, other.Observation)
				}
			}
		}
		earlier = append(earlier, ofKind...)
	}
}

// linkCaches joins a library's cache to the leak of its objects, which keep it from evicting.
func (l *linker) linkCaches(accounts []*Account) {
	for _, a := range accounts {
		suspects := suspectsIn(a)
		for _, cache := range suspects {
			for _, o := range suspects {
				if cache.Cache != "" && o.Unreleased != nil && o.Stack().Owner == cache.Stack().Owner {
					l.link(o, cache)
				}
			}
		}
	}
}
