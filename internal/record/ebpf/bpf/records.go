package bpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// Now reads the clock that the programs use.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// Record is a *Call, *Syscall, *Fork, *Exec, *StrangerExec, *Exit, *AnchorExit, *CodeMapped, *Seccomp or *Descriptors.
type Record interface{ Common() Header }

// Header is what all records have.
type Header struct {
	PID, TID int
	Time     time.Duration
	Held     bool // the thread waits until the record has been handled
}

// Common returns h.
func (h Header) Common() Header { return h }

// Call is a finished call. It is valid until the next Read.
type Call struct {
	Header
	Started time.Duration
	Row     int
	Values  probes.Values
	Layout  uint64 // changes whenever the process maps code
	// The stack, if it was taken, is in one of these.
	Walked []byte // return addresses, 8 bytes each
	Copied *StackCopy
	Limits Limits // if it failed
}

// Limits is what a process had and was allowed. Sizes are in bytes, and -1 is no limit.
type Limits struct {
	Pinned, Memlock, Mapped, AddressSpace int64
	Mappings                              int64
}

// Syscall is a system call that changes host memory. Its number is the Row, and its
// arguments are the first Fields. It is valid until the next Read.
type Syscall struct {
	Call
	IsMemory bool // what mmap has mapped is not a file on disk or a device
}

// Lost counts what could not be recorded.
type Lost struct {
	Calls, Syscalls int64
	Sampled         int64 // calls of the allocator outside its window
}

func lostOf(raw genLosses) Lost {
	return Lost{int64(raw.Calls), int64(raw.Syscalls), int64(raw.Sampled)}
}

// StackCopy is what is needed to unwind.
type StackCopy struct {
	Registers [unwind.RegisterCount]uint64
	Dropped   bool                       // blocks are missing because the ring was full
	blocks    map[uint64]*genBlockRecord // by address; only those that hold an address are copied
	originals map[uint64]uint64          // return addresses that return probes have replaced
}

const (
	pageSize  = 4096
	wordSize  = 8
	blockSize = uint64(unsafe.Sizeof(genBlockRecord{}.Data))
)

// Word reads the stack as it would be with no probes.
func (s *StackCopy) Word(address uint64) (uint64, bool) {
	if original, replaced := s.originals[address]; replaced {
		return original, true
	}
	offset := address % blockSize
	block := s.blocks[address-offset]
	if block == nil || offset+wordSize > blockSize {
		return 0, false
	}
	return binary.NativeEndian.Uint64(block.Data[offset:]), true
}

// Fork is a new process.
type Fork struct {
	Header
	Parent       int
	SharesMemory bool // with its parent, whose probes serve it too
}

// Exec is a process that has started another program.
type Exec struct {
	Header
	Name         string
	Lost         Lost // by the program before
	IsPrivileged bool // it is set-uid or the like, or the user may not read it
}

// StrangerExec is the same for a process that is not followed.
type StrangerExec struct{ Header }

// Exit is the end of a process's last thread.
type Exit struct {
	Header
	WaitStatus  uint32
	OutOfMemory bool
	Lost        Lost
}

// AnchorExit is the end of the thread that a living process's probes were tied to.
type AnchorExit struct{ Header }

// CodeMapped is an executable mapping of a file.
type CodeMapped struct {
	Header
	Address, Length, Offset, Inode uint64
}

// Seccomp is a process that has just restricted its system calls.
type Seccomp struct{ Header }

// Descriptors from First to Last were closed or, with IsCopy, Last became a copy of First.
// They may be ones that only have the number of one that was followed.
type Descriptors struct {
	Header
	First, Last uint32
	IsCopy      bool
}

// Pending reports whether the ring has anything in it.
func (p *Programs) Pending() bool { return p.ring.AvailableBytes() > 0 }

// Wake makes Read return. Any goroutine may call it.
func (p *Programs) Wake() { _ = p.ring.Flush() }

// SetDeadline limits how long Read waits.
func (p *Programs) SetDeadline(deadline time.Time) { p.ring.SetDeadline(deadline) }

// Read returns the next record, or nil at the deadline or after Wake.
func (p *Programs) Read() (Record, error) {
	for {
		err := p.ring.ReadInto(&p.sample)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, ringbuf.ErrFlushed) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading the ring buffer: %w", err)
		}
		raw := view[genHeader](p.sample.RawSample)
		if raw.Type != genRecordTypeRECORD_STACK_BLOCK {
			return p.decode(raw, p.sample.RawSample), nil
		}
		p.blocks[raw.Tid] = append(p.blocks[raw.Tid], view[genBlockRecord](p.sample.RawSample))
	}
}

// view copies a struct out of a record.
func view[T any](data []byte) (value T) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)), data)
	return value
}

func (p *Programs) decode(raw genHeader, data []byte) Record {
	header := Header{PID: int(raw.Pid), TID: int(raw.Tid), Time: time.Duration(raw.Time), Held: raw.Held != 0}
	switch raw.Type {
	case genRecordTypeRECORD_CALL:
		return p.decodeCall(header, data)
	case genRecordTypeRECORD_SYSCALL:
		p.call.IsMemory = p.decodeCall(header, data).Values.File != uint64(genBackingBACKING_OTHER)
		return &p.call
	case genRecordTypeRECORD_CODE_MAPPED:
		m := view[genMappingRecord](data)
		return &CodeMapped{header, m.Address, m.Length, m.Offset, m.Inode}
	case genRecordTypeRECORD_DESCRIPTOR:
		d := view[genDescriptorRecord](data)
		return &Descriptors{header, d.First, d.Last, d.IsCopy != 0}
	case genRecordTypeRECORD_SECCOMP:
		return &Seccomp{header}
	}
	r := view[genProcessRecord](data)
	switch raw.Type {
	case genRecordTypeRECORD_FORK:
		return &Fork{header, int(r.Parent), r.SharesMemory != 0}
	case genRecordTypeRECORD_EXEC:
		return &Exec{header, unix.ByteSliceToString(r.Name[:]), lostOf(r.Lost), r.IsPrivileged != 0}
	case genRecordTypeRECORD_STRANGER_EXEC:
		return &StrangerExec{header}
	case genRecordTypeRECORD_EXIT:
		return &Exit{header, r.WaitStatus, r.OutOfMemory != 0, lostOf(r.Lost)}
	default:
		return &AnchorExit{header}
	}
}

func (p *Programs) decodeCall(header Header, data []byte) *Call {
	r := view[genCallRecord](data)
	p.call.Call = Call{
		Header: header, Started: time.Duration(r.Started), Row: int(r.Values.Row), Layout: r.Layout,
		Values: probes.Values{
			Fields: r.Values.Fields, Blob: r.Values.Blob,
			UnreadableField: r.Values.Unreadable&(1<<probes.FieldCount-1) != 0, UnreadableBlob: r.Values.Unreadable>>probes.FieldCount != 0,
			File: r.File, Result: r.Result, Errno: int32(r.ErrorNumber), Failed: r.Failed != 0,
		},
	}
	if l := r.Limits; r.Failed != 0 {
		p.call.Limits = Limits{int64(l.PinnedPages) * pageSize, max(int64(l.Memlock), -1), int64(l.MappedPages) * pageSize, max(int64(l.AddressSpace), -1), int64(l.Mappings)}
	}
	switch stack := data[unsafe.Sizeof(r):]; r.StackForm {
	case genStackFormSTACK_WALKED:
		p.call.Walked = stack
	case genStackFormSTACK_COPIED, genStackFormSTACK_DROPPED:
		p.call.Copied = p.assembleStack(r.Header, view[genStackContext](stack))
		p.call.Copied.Dropped = r.StackForm == genStackFormSTACK_DROPPED
	}
	return &p.call.Call
}

func (p *Programs) assembleStack(call genHeader, context genStackContext) *StackCopy {
	s := &StackCopy{Registers: context.Registers, blocks: map[uint64]*genBlockRecord{}, originals: map[uint64]uint64{}}
	blocks := p.blocks[call.Tid]
	delete(p.blocks, call.Tid)
	for i := range blocks {
		if blocks[i].Header.Time == call.Time { // any other belongs to a call that was lost
			s.blocks[blocks[i].Address] = &blocks[i]
		}
	}
	for _, hijacked := range context.Hijacked {
		if hijacked.Slot != 0 {
			s.originals[hijacked.Slot] = hijacked.Original
		}
	}
	// At a ret instruction, another tracer's return probe is still ahead.
	if original, replaced := s.originals[s.Registers[unwind.SPRegister]-8]; replaced {
		s.Registers[unwind.PCRegister] = original
	}
	return s
}
