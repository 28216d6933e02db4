package corpus

import "testing"

// tallies scores the first tuning cases that can be decided. The scoring
// seed is left to `make accuracy`, so that nobody tunes on it to get a test to pass.
func tallies(t *testing.T, cases int) (all Tally, byFamily map[string]*Tally) {
	t.Helper()
	byFamily = map[string]*Tally{}
	for _, f := range families {
		byFamily[f.name()] = &Tally{}
	}
	for _, r := range Score(TuningSeed, cases) {
		if r.Undecidable != "" {
			continue
		}
		all.Add(r)
		byFamily[r.Family].Add(r)
		if !r.IsRight {
			t.Logf("case %d, %s, faulty=%v: %s\n%s", r.Number, r.Family, r.IsFaulty, r.Story, r.Evidence)
		}
	}
	return all, byFamily
}

func TestTheFirstCasesOfEachFamilyMeetTheTargets(t *testing.T) {
	if all, _ := tallies(t, 38); !all.MeetsTargets() || all.Faults < 8 || all.Twins < 15 {
		t.Errorf("got %+v", all)
	}
}

func TestTheTuningCasesMeetTheTargets(t *testing.T) {
	if testing.Short() {
		t.Skip("it analyses 10,000 traces")
	}
	all, byFamily := tallies(t, 10000)
	if !all.MeetsTargets() || all.Faults < 2000 || all.Twins < 4000 {
		t.Errorf("got %+v", all)
	}
	for name, tally := range byFamily {
		if tally.Faults == 0 || 10*tally.Found < 9*tally.Faults {
			t.Errorf("%s: %+v", name, tally)
		}
	}
}
