package analyzer

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestOneSiteIsJoinedAcrossRanksButNotAcrossJobs(t *testing.T) {
	rank := func(variables string, count int) *job {
		return (&job{End: 6, Environment: strings.Fields(variables)}).Evenly("f main", count, 0, 6, at(never))
	}
	r := analyze(t, Options{},
		rank("SLURM_JOB_ID=8 SLURM_STEP_ID=0 SLURM_PROCID=0 PMI_RANK=3", 40),
		rank("SLURM_JOB_ID=8 SLURM_STEP_ID=0 SLURM_PROCID=1", 50),
		rank("SLURM_JOB_ID=9 SLURM_PROCID=1", 60))
	if len(r.Findings) != 2 || r.Findings[0].Count != 90 || !slices.Equal(r.Findings[0].Ranks, []int{1, 3}) ||
		!slices.Equal(r.Findings[1].Processes, []int{2}) || r.Processes[0].Job != "8.0" {
		t.Errorf("got %+v", r.Findings)
	}
}

func TestInUseAt(t *testing.T) {
	for moment, want := range map[time.Duration][2]int64{
		AtPeak:                  {10, 5},
		AtEnd:                   {0, 7},
		1500 * time.Millisecond: {10, 0},
		time.Hour:               {0, 0},
	} {
		j := lasting(9).Evenly("early", 10, 0, 1, at(4))
		j.Evenly("late", 5, 2, 3, at(never)).Evenly("late", 2, 5, 6, at(never))
		sites := analyze(t, Options{InUseAt: moment}, j).Sites
		if sites[0].InUse.Count != want[0] || sites[1].InUse.Count != want[1] {
			t.Errorf("at %v: want %v, got %+v and %+v", moment, want, sites[0].InUse, sites[1].InUse)
		}
	}
}

func TestOnlyRankIsEverNull(t *testing.T) {
	leaking := analyze(t, Options{}, lasting(1), lasting(6).Leaking("f", 60))
	for _, r := range []*Report{New(Options{}).Report(), leaking} {
		text, err := json.Marshal(r)
		if rest := strings.ReplaceAll(string(text), `"rank":null`, ""); err != nil || strings.Contains(rest, "null") {
			t.Errorf("%v: %s", err, text)
		}
	}
}

func TestATraceGivenTwiceCountsOnce(t *testing.T) {
	a, file := New(Options{}), lasting(1).Trace()
	for _, name := range []string{"a", "b"} {
		if err := a.Add(name, bytes.NewReader(file)); err != nil {
			t.Fatal(err)
		}
	}
	if r := a.Report(); len(r.Processes) != 1 || len(r.Warnings) != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestDamageIsNeverSilent(t *testing.T) {
	file, err := os.ReadFile("../fixtures/traces/openmpi-leak.mrt")
	if err != nil {
		t.Fatal(err)
	}
	step := func(i int) int { return 1 + min(i/32, 250) } // the header closely, and every block
	if testing.Short() {
		step = func(i int) int { return 1 + i/2 }
	}
	for i := 0; i < len(file); i += step(i) {
		changed := slices.Clone(file)
		changed[i]++
		for _, damaged := range [][]byte{changed, file[:i]} {
			a := New(Options{})
			if a.Add("x", bytes.NewReader(damaged)) != nil {
				continue
			}
			r := a.Report()
			isAboutTrace := func(warning string) bool { return strings.HasPrefix(warning, "x is ") }
			if r.Verdict == Benign || !slices.ContainsFunc(r.Warnings, isAboutTrace) {
				t.Fatalf("damage at byte %d gives the verdict %s and the warnings %q", i, r.Verdict, r.Warnings)
			}
		}
	}
}
