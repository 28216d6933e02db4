package damage

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// These are field numbers of docs/trace.proto. The writer would refuse or cut what is made of them here.
const (
	blockEvents  = 2
	blockDevice  = 3
	blockSymbol  = 6
	blockStack   = 7
	blockProcess = 8
	blockTotals  = 16

	eventsCount   = 1
	eventsLane    = 2
	eventsTime    = 3
	eventsProcess = 5
	eventsOp      = 7
	eventsKind    = 8
	eventsHandle  = 12

	deviceName     = 1
	symbolLines    = 2
	stackLocations = 1
	totalsFailures = 16
)

const (
	largestBatch = 1 << 14
	largestBlock = 16 << 20
)

func field(number protowire.Number, contents ...[]byte) []byte {
	tag := protowire.AppendTag(nil, number, protowire.BytesType)
	return protowire.AppendBytes(tag, slices.Concat(contents...))
}

func varintField(number protowire.Number, value uint64) []byte {
	tag := protowire.AppendTag(nil, number, protowire.VarintType)
	return protowire.AppendVarint(tag, value)
}

func repeat(text string, count int) []byte { return bytes.Repeat([]byte(text), count) }

// column is a full batch's, with a first difference and then always the same.
func column(number protowire.Number, first, rest int64) []byte {
	zigzag := func(n int64) []byte { return protowire.AppendVarint(nil, protowire.EncodeZigZag(n)) }
	return field(number, zigzag(first), bytes.Repeat(zigzag(rest), largestBatch-1))
}

// millionsOfObjects are batches in which process 1 acquires regions, with handles that count up.
func millionsOfObjects() (records []byte) {
	for i := range int64(128) {
		batch := field(blockEvents,
			varintField(eventsCount, largestBatch),
			column(eventsLane, 0, 0),
			column(eventsTime, 0, 0),
			column(eventsProcess, 1, 0),
			column(eventsOp, int64(trace.OpAcquire), 0),
			column(eventsKind, int64(trace.KindMR), 0),
			column(eventsHandle, i*largestBatch, 1))
		records = append(records, batch...)
	}
	return records
}

// longStacksOfInlinedCalls are within the format's limits, and stand for a million frames each.
func longStacksOfInlinedCalls() []trace.Record {
	records := []trace.Record{&trace.Symbol{Location: 1, Lines: make([]trace.Line, trace.MaxLines)}}
	for i := range trace.ID(8) {
		records = append(records,
			&trace.Stack{Locations: slices.Repeat([]trace.ID{1}, 8000+int(i))},
			&trace.Event{Process: 1, Op: trace.OpAcquire, Kind: trace.KindMR, Handle: uint64(i), Stack: i + 1})
	}
	return records
}

func outsizedTraces() []outsized {
	const beyond = "the limit"
	definitions := []trace.Record{&trace.Header{Probed: trace.Kinds()}, &trace.Process{PID: 1}, &trace.Location{}}
	start := fileOf(definitions)
	with := func(records []byte) []byte { return appendRecords(start, records) }
	withList := func(record protowire.Number, element []byte, length int) []byte {
		return with(field(record, bytes.Repeat(element, length)))
	}
	packedGigabytes := bytes.Repeat(packer.EncodeAll(make([]byte, 1<<20), nil), 4096)
	return []outsized{
		{"a stored size of 4 GiB", slices.Concat(start, repeat("\xff", 4)), 4 << 30, beyond},
		{"an unpacked size of 2 GiB", appendBlock(start, nil, 1<<31-1), 0, beyond},
		{
			"a block that unpacks into more than it declares",
			appendBlock(start, packedGigabytes, 1), 0, "does not unpack",
		},
		{"millions of processes", with(bytes.Repeat(field(blockProcess), largestBlock/2)), 0, beyond},
		{"millions of objects", with(millionsOfObjects()), 0, beyond},
		{"a batch of 2^40 events", with(field(blockEvents, varintField(eventsCount, 1<<40))), 0, "is damaged"},
		{"a long list", withList(blockTotals, field(totalsFailures), 1<<19), 0, beyond},
		{"a long stack", withList(blockStack, varintField(stackLocations, 1), 1<<16), 0, beyond},
		{"many inlined calls", withList(blockSymbol, field(symbolLines), 1<<16), 0, beyond},
		{"a long text", with(field(blockDevice, field(deviceName, make([]byte, 1<<20)))), 0, beyond},
		{
			"long stacks of many inlined calls",
			fileOf(slices.Concat(definitions, longStacksOfInlinedCalls())), 0, "is incomplete",
		},
	}
}
