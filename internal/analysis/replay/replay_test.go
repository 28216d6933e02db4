package replay_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/replay"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func open(t *testing.T, file []byte, catalog *stacks.Catalog, options replay.Options) *replay.Trace {
	t.Helper()
	opened, err := replay.Open(bytes.NewReader(file), catalog, options)
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

// oneASecond acquires at 0.5 s, 1.5 s and so on, up to 9.5 s.
func oneASecond() []byte {
	return synthetic.Lasting(10).Evenly("f", 10, 0.5, 10.5, synthetic.At(synthetic.Never)).Trace()
}

func TestAStretchIsAsIfATracerHadAttached(t *testing.T) {
	options := replay.Options{From: 3 * time.Second, To: 8 * time.Second, InUseAt: 5 * time.Second}
	got := open(t, oneASecond(), stacks.NewCatalog(nil), options)
	if err := got.ReadAhead(); err != nil {
		t.Fatal(err)
	}
	account := got.Processes[1].Accounts[trace.KindMR]
	if account.BeforeAttach != 3 || account.Acquired != 5 || got.Now != options.To || !got.Finished {
		t.Errorf("%d from before and %d acquired, up to %v", account.BeforeAttach, account.Acquired, got.Now)
	}
	var inUse int64
	for _, site := range account.Sites() {
		inUse += got.InUse(site).Count
	}
	if inUse != 5 {
		t.Errorf("%d in use at 5 s", inUse)
	}
}

func TestWhatATraceLacksIsAnError(t *testing.T) {
	late := open(t, oneASecond(), stacks.NewCatalog(nil), replay.Options{From: time.Minute})
	if err := late.ReadAhead(); err == nil || !strings.Contains(err.Error(), "only 10") {
		t.Errorf("a start after the end gives %v", err)
	}
	if _, err := replay.Open(strings.NewReader("no trace"), stacks.NewCatalog(nil), replay.Options{}); err == nil {
		t.Error("text opens as a trace")
	}
}

func rankTrace(records ...trace.Record) []byte {
	var out bytes.Buffer
	w := trace.NewWriter(&out)
	w.Write(&trace.Header{BootID: "boot"})
	w.Write(&trace.Process{PID: 1})
	w.Write(&trace.Location{})
	w.Write(&trace.Symbol{Location: 1, Lines: []trace.Line{{Function: "cuMemAlloc"}}})
	w.Write(&trace.Stack{Locations: []trace.ID{1}})
	for _, record := range records {
		w.Write(record)
	}
	w.Write(&trace.Clock{Time: time.Minute, Final: true})
	_ = w.Flush()
	return out.Bytes()
}

func TestAnImportFindsItsOwnerInAnotherTrace(t *testing.T) {
	const size, address, token = 1 << 20, 0x7000_0000, 9
	event := func(second time.Duration, op trace.Op, kind trace.Kind) *trace.Event {
		return &trace.Event{
			Time: second * time.Second, Op: op, Kind: kind, Process: 1, Stack: 1,
			Handle: address, Address: address, Length: size, Token: token,
		}
	}
	catalog := stacks.NewCatalog(nil)
	owner := open(t, rankTrace(
		event(1, trace.OpAcquire, trace.KindCUDADevice),
		event(2, trace.OpExport, trace.KindCUDAIPC),
		event(4, trace.OpRelease, trace.KindCUDADevice),
	), catalog, replay.Options{})
	owner.Read()
	exports := replay.Exports{}
	exports.Add(owner)

	imported := event(3, trace.OpAcquire, trace.KindCUDAIPC)
	imported.Flags = trace.FlagImported
	imported.Length = 0
	alone := open(t, rankTrace(imported), catalog, replay.Options{})
	alone.Read()
	if !alone.LacksOwners() || owner.LacksOwners() {
		t.Error("only the importer should lack owners")
	}

	joined := open(t, rankTrace(imported), catalog, replay.Options{})
	joined.JoinOwners(exports)
	joined.Read()
	account := joined.Processes[1].Accounts[trace.KindCUDAIPC]
	troubled := account.ConditionSites()
	if account.Live.Bytes != size || len(troubled) != 1 {
		t.Fatalf("%d bytes, and %d troubled sites", account.Live.Bytes, len(troubled))
	}
	if other := joined.StackTable.Resolve(trace.KindCUDAIPC, troubled[0].Other); other.Function() != "cuMemAlloc" {
		t.Errorf("the owner's stack is %+v", other.Frames)
	}
}
