package analyzer

import (
	"bytes"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
)

type job = synthetic.Job

var (
	lasting = synthetic.Lasting
	at      = synthetic.At
)

const never = synthetic.Never

func add(t *testing.T, a *Analyzer, jobs ...*job) {
	t.Helper()
	for _, j := range jobs {
		if err := a.Add("test.mrt", bytes.NewReader(j.Trace())); err != nil {
			t.Fatal(err)
		}
	}
}

func analyze(t *testing.T, options Options, jobs ...*job) *Report {
	t.Helper()
	a := New(options)
	add(t, a, jobs...)
	return a.Report()
}
