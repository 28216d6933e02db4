package corpus

import "testing"

// The scoring seed is left to `make accuracy`, so that nobody tunes on it to get this test to pass.
func TestTheTuningCasesMeetTheTargets(t *testing.T) {
	var all Tally
	byFamily := map[string]*Tally{}
	for _, r := range Score(TuningSeed, 2400) {
		if r.Undecidable != "" {
			continue
		} else if byFamily[r.Family] == nil {
			byFamily[r.Family] = &Tally{}
		}
		all.Add(r)
		if byFamily[r.Family].Add(r); !r.IsRight {
			t.Logf("case %d, %s, faulty=%v: %s\n%s", r.Number, r.Family, r.IsFaulty, r.Story, r.Evidence)
		}
	}
	if !all.MeetsTargets() || all.Faults < 500 || all.Twins < 1000 {
		t.Errorf("got %+v", all)
	}
	for _, f := range families {
		if tally := byFamily[f.name]; tally == nil || 10*tally.Found < 9*tally.Faults || tally.Faults == 0 {
			t.Errorf("%s: %+v", f.name, tally)
		}
	}
}
