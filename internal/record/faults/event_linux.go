//go:build amd64 || arm64

package faults

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	stackCopySize = 24 << 10
	ringSize      = 256 << 10
	wordSize      = 8
)

// sampledRegister has the kernel's number of a register that an unwinder needs, and DWARF's.
type sampledRegister struct{ inKernel, inDWARF int }

// event samples the page faults of one thread.
type event struct {
	fd     int
	memory []byte // a page of control, and the ring
	period uint64 // a sample stands for so many faults
	record []byte // reused
}

// fault is a sample. Its stack is valid until the next.
type fault struct {
	address   uint64
	registers [unwind.RegisterCount]uint64
	stack     []byte
}

func openEvent(thread proc.Task, period uint64) (*event, error) {
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_PAGE_FAULTS, Sample: period,
		Sample_type:       unix.PERF_SAMPLE_ADDR | unix.PERF_SAMPLE_REGS_USER | unix.PERF_SAMPLE_STACK_USER,
		Sample_stack_user: stackCopySize,
		Bits:              unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv, // which a user may not sample
	}
	attributes.Size = uint32(unsafe.Sizeof(attributes))
	for _, register := range sampledRegisters {
		attributes.Sample_regs_user |= 1 << register.inKernel
	}
	const anyCPU, noGroup = -1, -1
	fd, err := unix.PerfEventOpen(&attributes, int(thread), anyCPU, noGroup, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(fd, 0, os.Getpagesize()+ringSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		_ = unix.Close(fd)
		return nil, errors.New("the user may lock no more memory for samples; see ulimit -l")
	}
	return &event{fd: fd, memory: memory, period: period}, nil
}

// Allowed returns nil if this user may sample the page faults of their own processes, and otherwise says why not.
func Allowed() error {
	e, err := openEvent(proc.Task(os.Getpid()), 1<<30)
	if err != nil {
		return explain(err)
	}
	e.close()
	return nil
}

func explain(err error) error {
	const setting = "/proc/sys/kernel/perf_event_paranoid"
	var level int
	text, _ := os.ReadFile(setting)
	if _, _ = fmt.Sscan(string(text), &level); level > 2 && errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("kernel.perf_event_paranoid is %d, and would have to be 2 or less", level)
	}
	return fmt.Errorf("perf_event_open: %w", err)
}

func (e *event) setPeriod(period uint64) {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(e.fd), unix.PERF_EVENT_IOC_PERIOD,
		uintptr(unsafe.Pointer(&period)))
	if errno == 0 {
		e.period = period
	}
}

// read passes on the samples in the ring.
func (e *event) read(take func(*fault)) {
	control := (*unix.PerfEventMmapPage)(unsafe.Pointer(&e.memory[0]))
	head := atomic.LoadUint64(&control.Data_head)
	for tail := control.Data_tail; tail < head; {
		header := e.copyOut(tail, wordSize)
		kind := binary.NativeEndian.Uint32(header)
		size := uint64(binary.NativeEndian.Uint16(header[6:]))
		if kind == unix.PERF_RECORD_SAMPLE {
			if f, isWhole := parseFault(e.copyOut(tail, size)[wordSize:]); isWhole {
				take(&f)
			}
		}
		tail += max(size, wordSize)
	}
	atomic.StoreUint64(&control.Data_tail, head)
}

func (e *event) copyOut(position, size uint64) []byte {
	ring := e.memory[len(e.memory)-ringSize:]
	start := position % ringSize
	e.record = append(e.record[:0], ring[start:min(start+size, ringSize)]...)
	e.record = append(e.record, ring[:size-uint64(len(e.record))]...)
	return e.record
}

// parseFault reads the address, the ABI, the registers, the stack's room, the stack and how much of that was filled.
func parseFault(body []byte) (f fault, isWhole bool) {
	word := func(i int) uint64 { return binary.NativeEndian.Uint64(body[i*wordSize:]) }
	stackStart := (3 + len(sampledRegisters)) * wordSize
	if len(body) < stackStart+wordSize || word(1) != unix.PERF_SAMPLE_REGS_ABI_64 {
		return f, false
	}
	f.address = word(0)
	for i, register := range sampledRegisters {
		f.registers[register.inDWARF] = word(2 + i)
	}
	f.stack = body[stackStart : len(body)-wordSize]
	f.stack = f.stack[:min(word(len(body)/wordSize-1), uint64(len(f.stack)))]
	return f, true
}

// unwind returns an address in each frame's present instruction.
func (f *fault) unwind(code unwind.Code) ([]uint64, trace.StackEnd) {
	read := func(address uint64) (uint64, bool) {
		offset := address - f.registers[unwind.SPRegister]
		if offset >= uint64(len(f.stack)) || offset+wordSize > uint64(len(f.stack)) {
			return 0, false
		}
		return binary.NativeEndian.Uint64(f.stack[offset:]), true
	}
	thread := unwind.Thread{Registers: f.registers, IsInterrupted: true, Stack: read}
	frames, end := thread.Unwind(code)
	addresses := make([]uint64, len(frames))
	for i, frame := range frames {
		addresses[i] = frame.Address()
	}
	return addresses, end
}

func (e *event) close() {
	_ = unix.Munmap(e.memory)
	_ = unix.Close(e.fd)
}
