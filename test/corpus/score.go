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
	ScoringSeed = 2
)

// Result is how the analyzer did on one case.
type Result struct {
	Number   int
	Family   string
	IsFaulty bool
	// Undecidable says why no observer could decide the case. It follows from how the case was drawn, and never from the report.
	Undecidable string
	// IsRight means that a fault was found under its rule and site, or that a twin got no leak or hazard.
	IsRight, IsUndecided bool
	Story, Evidence      string
}

// Score judges the first cases of a seed.
func Score(seed uint64, cases int) []Result {
	results := make([]Result, cases)
	var workers sync.WaitGroup
	for worker, count := 0, runtime.GOMAXPROCS(0); worker < count; worker++ {
		workers.Go(func() {
			for i := worker; i < cases; i += count {
				results[i] = score(seed, i)
			}
		})
	}
	workers.Wait()
	return results
}

// Growth is where the judgement is hardest, so its four families get three fifths of the cases.
func familyOf(number int) family {
	const growthFamilies, weight = 4, 3
	i := number / 2 % (len(families) + (weight-1)*growthFamilies)
	if i >= len(families) {
		i = (i - len(families)) % growthFamilies
	}
	return families[i]
}

func score(seed uint64, number int) Result {
	f, isFaulty := familyOf(number), number%2 == 0
	s := &script{plan: newPlan(rand.New(rand.NewPCG(seed, uint64(number))), isFaulty, f.hasBounds), kind: f.kind}
	f.write(s)
	file, visible := s.record()
	r := Result{Number: number, Family: f.name, IsFaulty: isFaulty, Undecidable: s.undecidable(f, isFaulty, visible)}
	r.Story = fmt.Sprintf("%s; the trace has %d faults and lost %d events", s.story, visible.leaks, visible.lost)

	a := analyzer.New(analyzer.Options{})
	if err := a.Add("the case", bytes.NewReader(file)); err != nil {
		r.Evidence = err.Error()
		return r
	}
	findings := a.Report().Findings
	if len(findings) > 0 {
		r.IsUndecided = findings[0].Verdict == analyzer.Undecided
		r.Evidence = fmt.Sprintf("%s %s of %s: %s", findings[0].Verdict, findings[0].Rule, findings[0].Kind, findings[0].Evidence)
	}
	r.IsRight = isFaulty == slices.ContainsFunc(findings, func(found analyzer.Finding) bool {
		if !isFaulty {
			return found.Verdict.AtLeast(analyzer.Hazard)
		}
		return found.Verdict == f.verdict && found.Rule == f.rule && found.Kind == f.kind.String() && found.SiteFrame >= 0 && found.Stack[found.SiteFrame].Function == site
	})
	return r
}

// Five seconds and 30 steps are what the verdict "leak" promises to need at most.
func (s *script) undecidable(f family, isFaulty bool, visible seen) string {
	const leastSeconds, leastSteps = 5, 30
	switch {
	case !isFaulty && s.end()-s.settled <= (s.end()-s.attach)/20:
		return "healthy, and filling for 95% of the trace"
	case !isFaulty:
	case f.verdict == analyzer.Hazard && visible.leaks <= visible.lost:
		return "lost events could be the whole fault"
	case f.verdict == analyzer.Hazard:
	case visible.leaks > 0 && s.end()-visible.first < leastSeconds:
		return "leaks for under 5 s of the trace"
	case visible.leaks < leastSteps:
		return "leaks in under 30 steps"
	case visible.leaks+visible.lostReleases-visible.lost < leastSteps:
		return "lost events could be the whole fault"
	}
	return ""
}

// Tally adds results up.
type Tally struct{ Faults, Found, Twins, Alarms, UndecidedTwins int }

// Add counts a result.
func (t *Tally) Add(r Result) {
	switch {
	case r.IsFaulty && r.IsRight:
		t.Faults, t.Found = t.Faults+1, t.Found+1
	case r.IsFaulty:
		t.Faults++
	case !r.IsRight:
		t.Twins, t.Alarms = t.Twins+1, t.Alarms+1
	case r.IsUndecided:
		t.Twins, t.UndecidedTwins = t.Twins+1, t.UndecidedTwins+1
	default:
		t.Twins++
	}
}

// MeetsTargets reports whether 98% of the faults were found, with at most 0.5% false alarms.
func (t *Tally) MeetsTargets() bool { return 100*t.Found >= 98*t.Faults && 200*t.Alarms <= t.Twins }
