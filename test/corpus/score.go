package corpus

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"github.com/mrtrace/mrtrace/analyzer"
)

// The analyzer is tuned on the cases of one seed, and scored on those of another.
const (
	TuningSeed  = 1
	ScoringSeed = 3
)

// Result is how the analyzer did on one case.
type Result struct {
	Number   int
	Family   string
	IsFaulty bool
	// Undecidable says why no observer could decide the case, or is empty.
	// It follows from how the case was drawn, and never from the report.
	Undecidable string
	// IsRight means that a fault was found under its rule and site, or that a twin got no leak or hazard.
	IsRight bool
	// IsUndecided means that this is the verdict of the first finding.
	IsUndecided bool
	// Story says what was drawn, and Evidence what the first finding says.
	Story, Evidence string
}

// Score judges the first cases of a seed, on all cores. Those with even numbers are faulty.
func Score(seed uint64, cases int) []Result {
	results := make([]Result, cases)
	count := runtime.GOMAXPROCS(0)
	var workers sync.WaitGroup
	for worker := range count {
		workers.Go(func() {
			for i := worker; i < cases; i += count {
				results[i] = score(seed, i)
			}
		})
	}
	workers.Wait()
	return results
}

// familyOf gives the four families of growth three fifths of the cases, as that is where the judgement is hardest.
func familyOf(number int) family {
	const growthFamilies, weight = 4, 3
	i := number / 2 % (len(families) + (weight-1)*growthFamilies)
	if i >= len(families) {
		i = (i - len(families)) % growthFamilies
	}
	return families[i]
}

func score(seed uint64, number int) Result {
	f := familyOf(number)
	r := Result{Number: number, Family: f.name(), IsFaulty: number%2 == 0}
	random := rand.New(rand.NewPCG(seed, uint64(number)))
	s := &script{plan: newPlan(random, r.IsFaulty, f.hasBounds()), kind: f.kind}
	f.write(s)
	file, visible := s.record()
	r.Story = fmt.Sprintf("%s; the trace has %d faults and lost %d events", s.story, visible.leaks, visible.lost)
	if r.IsFaulty {
		r.Undecidable = whyFaultIsUndecidable(f, visible, s.plan)
	} else {
		r.Undecidable = whyTwinIsUndecidable(s.plan)
	}

	a := analyzer.New(analyzer.Options{})
	if err := a.Add("the case", bytes.NewReader(file)); err != nil {
		r.Evidence = err.Error()
		return r
	}
	findings := a.Report().Findings
	if len(findings) > 0 {
		first := findings[0]
		r.IsUndecided = first.Verdict == analyzer.Undecided
		r.Evidence = fmt.Sprintf("%s %s of %s: %s", first.Verdict, first.Rule, first.Kind, first.Evidence)
	}
	if r.IsFaulty {
		r.IsRight = slices.ContainsFunc(findings, f.isItsFinding)
	} else {
		r.IsRight = !slices.ContainsFunc(findings, isAlarm)
	}
	return r
}

func (f family) isItsFinding(found analyzer.Finding) bool {
	isAtSite := found.SiteFrame >= 0 && found.Stack[found.SiteFrame].Function == site
	return isAtSite && found.Verdict == f.verdict && found.Rule == f.rule && found.Kind == f.kind.String()
}

func isAlarm(found analyzer.Finding) bool { return found.Verdict.AtLeast(analyzer.Hazard) }

func whyTwinIsUndecidable(p *plan) string {
	if p.end()-p.settled <= (p.end()-p.attach)/20 {
		return "healthy, and filling for 95% of the trace"
	}
	return ""
}

func whyFaultIsUndecidable(f family, visible visibility, p *plan) string {
	const byLoss = "lost events could be the whole fault"
	if f.verdict == analyzer.Hazard {
		if visible.leaks <= visible.lost {
			return byLoss
		}
		return ""
	}
	// These are what the verdict "leak" promises to need at most.
	const leastSeconds, leastSteps = 5, 30
	switch {
	case visible.leaks > 0 && min(p.end(), p.idleFrom)-visible.firstLeak < leastSeconds:
		return "leaks for under 5 s of the trace"
	case visible.leaks < leastSteps:
		return "leaks in under 30 steps"
	case visible.leaks+visible.lostReleases-visible.lost < leastSteps:
		return byLoss
	case p.idleFrom != never && f.variant == heapVariant:
		return "goes idle, and a heap's steps look like a pool's"
	}
	return ""
}

// Tally adds results up.
type Tally struct {
	Faults, Found int
	// Of the healthy twins, Alarms got a leak or a hazard, and UndecidedTwins got no all-clear either.
	Twins, Alarms, UndecidedTwins int
}

// Add counts a result.
func (t *Tally) Add(r Result) {
	if r.IsFaulty {
		t.Faults++
		if r.IsRight {
			t.Found++
		}
		return
	}
	t.Twins++
	if !r.IsRight {
		t.Alarms++
	} else if r.IsUndecided {
		t.UndecidedTwins++
	}
}

// Targets says in words what MeetsTargets asks.
const Targets = "at least 99% found, at most 0.3% false alarms, and at most 5% of the twins undecided"

// MeetsTargets reports whether the tally is as Targets says.
func (t *Tally) MeetsTargets() bool {
	return 100*t.Found >= 99*t.Faults && 1000*t.Alarms <= 3*t.Twins && 20*t.UndecidedTwins <= t.Twins
}
