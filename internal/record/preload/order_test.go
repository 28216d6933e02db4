package preload

import (
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// wrap enters a process whose calls the library sends.
func (r *recording) wrap(pid int) (*record.Process, writer) {
	p := &record.Process{PID: pid}
	r.Processes.Add(p, trace.Process{Time: r.Recorder.Now()})
	w := newWriter(r.t)
	w.header.allocator = 0
	o := offer{memory: must(mapMemory(w.fd)), clock: clock(r.Recorder.Ledger.Header.StartUptime)}
	s := newStream(r.Session, p, o, newFiles(r.Session, nil))
	s.calls = newCallWriter(s, r.source.segments)
	r.source.streams[p] = s
	return p, w
}

func (w writer) sendFree(address, ended uint64) {
	row := slices.IndexFunc(probes.Table, func(p probes.Probe) bool { return p.Symbol == "cuMemFree_v2" })
	first, count := splitRing(w.header.ring)
	w.send(ended)
	c := &w.calls[(first+count)%callCount]
	c.sort = sortRow
	c.number = uint16(row)
	c.fields[0] = address
}

func TestTheCallsOfSeveralProcessesAreWrittenInTheirOrder(t *testing.T) {
	r := newRecording(t)
	_, first := r.wrap(-1)
	ending, second := r.wrap(-2)
	for i, w := range []writer{first, second, second, first, second, first} {
		w.sendFree(uint64(10+i), w.now())
	}
	r.end(ending, r.Recorder.Now())
	wantStory(t, r, "1 -10, 2 -11, 2 -12, 1 -13, 2 -14, 1 -15, 2 ends, 1 ends")
}

func TestACallFromTheFutureHoldsUpNothing(t *testing.T) {
	r := newRecording(t)
	_, w := r.wrap(-1)
	w.sendFree(10, 1<<62)
	r.flush()
	if oldestCall(w.shared) != nil {
		t.Error("it is still in the ring")
	}
	wantStory(t, r, "1 -10, 1 ends")
}
