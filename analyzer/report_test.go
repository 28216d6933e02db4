package analyzer

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// busyAnalyzer has traces that leave few of a report's lists and maps empty.
func busyAnalyzer(t *testing.T) *Analyzer {
	t.Helper()
	base := analyze(t, Options{}, lasting(6).Leaking("known main", 60))
	a := New(Options{Curves: true, Base: base, Suppressions: []Suppression{{Pattern: "hidden"}}})
	for _, name := range []string{"format1.mrt", "openmpi-leak.mrt"} {
		file, err := os.ReadFile("../fixtures/traces/" + name)
		if err != nil {
			t.Fatal(err)
		}
		if err := a.Add(name, bytes.NewReader(file)); err != nil {
			t.Fatal(err)
		}
	}
	add(t, a, busyRank("0", 60))
	return a
}

func busyRank(rank string, count int) *job {
	j := &job{End: 6, Environment: []string{"PMI_RANK=" + rank, "PMI_SIZE=4"}}
	j.Leaking("@libucp.so.0=1.22.0 send main", count).Leaking("known main", count).Leaking("hidden main", count)
	return j.Sampling(trace.MetricPinned, 0, 1<<20)
}

// scribble changes every value that can be reached from v, and all spare capacity.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			scribble(v.Elem())
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			scribble(field)
		}
	case reflect.Slice:
		whole := v.Slice(0, v.Cap())
		for i := range whole.Len() {
			scribble(whole.Index(i))
		}
	case reflect.Map:
		for _, element := range v.Seq2() {
			reachable := reflect.New(element.Type()).Elem()
			reachable.Set(element)
			scribble(reachable)
		}
		v.Clear()
	case reflect.String:
		v.SetString("scribbled")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(-7)
	default:
		v.SetZero()
	}
}

func TestChangingAReportDoesNotChangeTheNext(t *testing.T) {
	a := busyAnalyzer(t)
	scribble(reflect.ValueOf(a.Report()))
	if !reflect.DeepEqual(a.Report(), busyAnalyzer(t).Report()) {
		t.Error("the second report has the changes to the first")
	}
}

func TestALaterTraceDoesNotChangeAReport(t *testing.T) {
	a := busyAnalyzer(t)
	earlier := a.Report()
	add(t, a, busyRank("1", 90))
	scribble(reflect.ValueOf(a.Report()))
	if !reflect.DeepEqual(earlier, busyAnalyzer(t).Report()) {
		t.Error("the first report has changed")
	}
}

func TestRanksShareOneCopyOfAStack(t *testing.T) {
	sites := analyze(t, Options{}, lasting(1).Leaking("f main", 1), lasting(1).Leaking("f main", 1)).Sites
	if &sites[0].Stack[0] != &sites[1].Stack[0] {
		t.Error("each rank has its own frames")
	}
}

func TestATraceWithoutProbesKeepsItsKindsUnwatched(t *testing.T) {
	sampled := &job{End: 6, Sampled: true}
	leaking := lasting(6).Leaking("f", 60).Of(trace.KindCUDADevice)
	for _, jobs := range [][]*job{{sampled, leaking}, {leaking, sampled}} {
		triage := analyze(t, Options{}, jobs...).Triage
		got := []Trend{triage[KindMR], triage[KindCUDADevice], triage[KindCUDAManaged]}
		if diff := cmp.Diff([]Trend{Level, Grows, Unwatched}, got); diff != "" {
			t.Error(diff)
		}
	}
}

// Regions that were found without probes have no stack.
func TestACallerWithoutAStackHasAnEmptyOne(t *testing.T) {
	sampled := (&job{End: 6, Sampled: true}).Leaking("f", 60)
	for i := range sampled.Events {
		sampled.Events[i].Stack = 0
	}
	caller := analyze(t, Options{}, sampled).Findings[0].Callers[0]
	if caller.Stack == nil || caller.OwnFrame != -1 || caller.SiteFrame != -1 {
		t.Errorf("got %#v", caller)
	}
}
