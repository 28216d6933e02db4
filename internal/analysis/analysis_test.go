package analysis

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/rules"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// rankTrace returns that of one process, whose calls are all about one buffer.
func rankTrace(id string, calls ...trace.Event) []byte {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	w.Write(&trace.Header{TraceID: id, BootID: "boot", Probed: trace.Kinds()})
	w.Write(&trace.Process{PID: 1})
	w.Write(&trace.Location{})
	w.Write(&trace.Stack{Locations: []trace.ID{1}})
	for _, e := range calls {
		e.Process = 1
		e.Stack = 1
		e.Handle = 1 << 30
		e.Address = e.Handle
		e.Token = 9
		w.Write(&e)
	}
	w.Write(&trace.Clock{Time: time.Minute, Final: true})
	_ = w.Flush()
	return out.Bytes()
}

func TestAnImporterWaitsForItsOwnerIfItCanBeReadAgain(t *testing.T) {
	const size = 1 << 20
	importer := rankTrace("importer",
		trace.Event{Time: 3 * time.Second, Op: trace.OpAcquire, Kind: trace.KindCUDAIPC, Flags: trace.FlagImported})
	owner := rankTrace("owner",
		trace.Event{Time: 1 * time.Second, Op: trace.OpAcquire, Kind: trace.KindCUDADevice, Length: size},
		trace.Event{Time: 2 * time.Second, Op: trace.OpExport, Kind: trace.KindCUDAIPC},
		trace.Event{Time: 4 * time.Second, Op: trace.OpRelease, Kind: trace.KindCUDADevice})
	pipelineOf := func(importer io.Reader) *Pipeline {
		p := New(Options{})
		for _, contents := range []io.Reader{importer, bytes.NewReader(owner)} {
			if err := p.Add("test.mrt", contents); err != nil {
				t.Fatal(err)
			}
		}
		return p
	}

	found := pipelineOf(bytes.NewReader(importer)).Report().Findings
	if len(found) != 1 || found[0].Rule != rules.IPCOutlivesOwner || found[0].Amount.Bytes != size {
		t.Errorf("from a file: %+v", found)
	}
	r := pipelineOf(io.MultiReader(bytes.NewReader(importer))).Report()
	if len(r.Findings) != 0 || len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "was not seen") {
		t.Errorf("from a pipe: %+v and %q", r.Findings, r.Warnings)
	}
}

func TestAnErrorNamesTheTraceAndLeavesNoMark(t *testing.T) {
	p := New(Options{})
	err := p.Add("notes.txt", strings.NewReader("text"))
	if err == nil || !strings.HasPrefix(err.Error(), "notes.txt: ") {
		t.Errorf("got %v", err)
	}
	if r := p.Report(); len(r.Processes) != 0 || len(r.Warnings) != 1 {
		t.Errorf("got %+v", r)
	}
}
