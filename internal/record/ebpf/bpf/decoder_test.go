package bpf

import (
	"encoding/binary"
	"reflect"
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/internal/record/calls"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// The records here are laid out byte by byte from bpf/records.h, not through the generated types.

// enum record_type
const (
	recordCall = iota
	recordStackBlock
	recordFork
	recordExec
	recordExit
	recordAnchorExit
	recordCodeMapped
	recordDescriptor
	recordSeccomp
	recordSyscall
	recordStrangerExec
	recordPython
)

// enum stack_form
const (
	stackNone = iota
	stackWalked
	stackCopied
	stackDropped
)

type (
	u32 = []uint32
	u64 = []uint64
)

func pack(parts ...any) []byte {
	var data []byte
	for _, part := range parts {
		var err error
		data, err = binary.Append(data, binary.LittleEndian, part)
		if err != nil {
			panic(err)
		}
	}
	return data
}

var header = Header{PID: 10, TID: 11, Time: 500, Held: true}

func rawHeader(recordType uint32) []byte { return pack(u32{recordType, 10, 11, 1}, u64{500}) }

func rawProcess(recordType uint32) []byte {
	return pack(rawHeader(recordType), u32{7, 1, 9}, []uint16{1, 1}, u64{2, 3, 4}, [16]byte{'s', 'h', 0, 'x'})
}

type rawCall struct {
	recordType, unreadable, failed, stackForm uint32
	pythonWords                               uint32
	file                                      uint64
	stack                                     []byte
}

func (c rawCall) pack() []byte {
	return pack(
		rawHeader(c.recordType), u64{400, 77, 12, c.file},
		[12]uint64{0: 100, 11: 111}, [64]byte{63: 'z'}, u32{c.unreadable, 5},
		u64{2, 1<<64 - 1, 3, 1 << 30, 40},
		u32{22, c.failed, c.stackForm, uint32(len(c.stack) / 8)}, u64{6}, u32{c.pythonWords, 0}, c.stack)
}

func TestDecode(t *testing.T) {
	lost := Lost{Calls: 2, Syscalls: 3, Sampled: 4}
	call := Call{Header: header, Started: 400, Row: 5, Layout: 77, LostBefore: 6, Values: probes.Values{
		Fields: [12]uint64{probes.Handle: 100, probes.Extra: 111}, Blob: [64]byte{63: 'z'}, Result: 12, Errno: 22,
	}}
	failed := call
	failed.Values.Failed = true
	failed.Values.UnreadableField = true
	failed.Limits = calls.Limits{Pinned: 8192, Memlock: -1, Mapped: 12288, AddressSpace: 1 << 30, Mappings: 40}
	walked := call
	walked.Walked = pack(u64{0x401000, 0x402000})
	walked.Values.UnreadableBlob = true
	anonymous := call
	anonymous.Values.File = 1

	var d decoder // one for all, since it must carry nothing over
	for _, c := range []struct {
		raw  []byte
		want Record
	}{
		{rawCall{failed: 1, unreadable: 1 << 11}.pack(), &failed},
		{rawCall{stackForm: stackWalked, stack: walked.Walked, unreadable: 1 << 12}.pack(), &walked},
		{rawCall{recordType: recordCall, stackForm: stackNone}.pack(), &call},
		{rawCall{recordType: recordSyscall, file: 1}.pack(), &Syscall{Call: anonymous, IsMemory: true}},
		{rawCall{recordType: recordSyscall}.pack(), &Syscall{Call: call}},
		{rawProcess(recordFork), &Fork{Header: header, Parent: 7, SharesMemory: true}},
		{rawProcess(recordExec), &Exec{Header: header, Name: "sh", Lost: lost, IsPrivileged: true}},
		{rawProcess(recordExit), &Exit{Header: header, WaitStatus: 9, OutOfMemory: true, Lost: lost}},
		{rawProcess(recordAnchorExit), &AnchorExit{header}},
		{rawProcess(recordStrangerExec), &StrangerExec{header}},
		{rawHeader(recordSeccomp), &Seccomp{header}},
		{
			pack(rawHeader(recordCodeMapped), u64{1, 2, 3, 4}),
			&CodeMapped{Header: header, Address: 1, Length: 2, Offset: 3, Inode: 4},
		},
		{
			pack(rawHeader(recordDescriptor), u32{5, 6, 1, 0}),
			&Descriptors{header, calls.Descriptors{First: 5, Last: 6, IsCopy: true}},
		},
	} {
		if got := d.decode(c.raw); !reflect.DeepEqual(got, c.want) {
			t.Errorf("got  %T %+[1]v\nwant %T %+[2]v", got, c.want)
		}
	}
}

func TestACallWithAWalkedStackAllocatesNothing(t *testing.T) {
	var d decoder
	raw := rawCall{stackForm: stackWalked, stack: pack(u64{1, 2})}.pack()
	if allocations := testing.AllocsPerRun(10, func() { d.decode(raw) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestACopiedStackHasItsOwnBlocksAndNoTraceOfReturnProbes(t *testing.T) {
	var d decoder
	sendBlock := func(tid uint32, time, address uint64) {
		raw := pack(u32{recordStackBlock, 10, tid, 0}, u64{time, address}, slices.Repeat(u64{address}, 64))
		if record := d.decode(raw); record != nil {
			t.Errorf("a block gave %+v", record)
		}
	}
	sendBlock(11, 499, 0x1000) // of a call that was lost
	sendBlock(11, 500, 0x2000)
	sendBlock(12, 500, 0x3000) // of another thread

	const trampoline = 0xbad
	registers := [unwind.RegisterCount]uint64{unwind.SPRegister: 0x2010, unwind.PCRegister: trampoline}
	hijacked := [17]uint64{trampoline, 0x2010, 0x401000, 0x2108, 0x402000}
	raw := rawCall{stackForm: stackDropped, stack: pack(registers, hijacked)}.pack()
	stack := d.decode(raw).(*Call).Copied
	if !stack.Dropped || stack.Registers != registers {
		t.Errorf("dropped: %v; registers: %#x", stack.Dropped, stack.Registers)
	}
	originals := []uint64{stack.Original(trampoline, 0x2108), stack.Original(trampoline, 0x2200), stack.Original(7, 0x2108)}
	if !slices.Equal(originals, []uint64{0x402000, trampoline, 7}) {
		t.Errorf("the return addresses are %#x", originals)
	}
	for address, want := range map[uint64]uint64{
		0x2000: 0x2000, 0x21f8: 0x2000,
		0x1000: 0, 0x3000: 0, 0x21fc: 0, 0x2200: 0, 0: 0,
	} {
		if got, ok := stack.Stack(address); got != want || ok != (want != 0) {
			t.Errorf("at %#x: got %#x, %v", address, got, ok)
		}
	}

	raw = rawCall{stackForm: stackCopied, stack: pack(registers, hijacked)}.pack()
	next := d.decode(raw).(*Call).Copied
	if _, ok := next.Stack(0x2000); ok || next.Dropped {
		t.Errorf("the next call has %+v", next)
	}
}

func TestPythonFramesGoWithTheirCall(t *testing.T) {
	var d decoder
	ofLostCall := pack(u32{recordPython, 10, 11, 0}, u64{499, 9, 9})
	for _, piece := range [][]byte{ofLostCall, pack(rawHeader(recordPython), u64{1, 2}), pack(rawHeader(recordPython), u64{3})} {
		if got := d.decode(piece); got != nil {
			t.Fatalf("a piece gives %+v", got)
		}
	}
	if call := d.decode(rawCall{pythonWords: 3}.pack()).(*Call); !reflect.DeepEqual(call.Python, u64{1, 2, 3}) || call.PythonIsCut {
		t.Errorf("got %+v", call)
	}
	d.decode(ofLostCall)
	if call := d.decode(rawCall{pythonWords: 2}.pack()).(*Call); call.Python != nil || !call.PythonIsCut {
		t.Errorf("without its pieces, got %+v", call)
	}
}
