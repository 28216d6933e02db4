package rules_test

import (
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/analysis/verdict"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// onBuffers has 60 objects that stay, spread over some buffers of a page.
func onBuffers(kind trace.Kind, buffers int) *synthetic.Job {
	j := jobOf()
	for i := range 60 {
		e := call(float64(i)/6, trace.OpAcquire, kind)
		e.Handle = uint64(i + 3)
		e.Address += uint64(i%buffers) * e.Length
		if kind == trace.KindDMABuf {
			e.Descriptor = int32(e.Handle)
			e.Flags = trace.FlagDescriptor
		}
		j.Events = append(j.Events, e)
	}
	return j
}

func TestManyObjectsOfOneBufferAreNotThatManyBuffers(t *testing.T) {
	for _, c := range []struct {
		kind    trace.Kind
		buffers int
		rule    string
		count   int64
	}{
		{trace.KindDMABuf, 1, rules.Growth, 60},
		{trace.KindDMABuf, 5, rules.Growth, 60},
		{trace.KindDMABuf, 60, rules.Growth, 60},
		{trace.KindMR, 1, rules.Duplicate, 59},
		{trace.KindMR, 5, rules.Duplicate, 55},
	} {
		found := suspects(t, onBuffers(c.kind, c.buffers))
		want := trace.Amount{Count: c.count, Bytes: int64(c.buffers) * 4096}
		if len(found) != 1 || found[0].Rule != c.rule || found[0].Verdict != verdict.Leak || found[0].Amount() != want {
			t.Errorf("%s on %d buffers: want %+v, got %+v", c.kind, c.buffers, want, found)
		}
	}
}

func TestAnExportThatFailsNearTheLimitOnOpenFilesNamesIt(t *testing.T) {
	const operatingSystem = 304
	for limit, isNamed := range map[int64]bool{64: true, 1024: false} {
		j := onBuffers(trace.KindDMABuf, 1).Sampling(trace.MetricDescriptorLimit, limit, 0)
		j.Events = append(j.Events, with(call(9.9, trace.OpAcquire, trace.KindDMABuf), failed(operatingSystem)))
		found := suspects(t, j)
		failure := found[len(found)-1]
		if failure.Rule != rules.FailedAcquire || strings.Contains(failure.Evidence, "open files") != isNamed {
			t.Errorf("with a limit of %d, got %s: %s", limit, failure.Rule, failure.Evidence)
		}
	}
}
