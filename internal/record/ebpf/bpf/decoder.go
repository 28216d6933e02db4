package bpf

import (
	"encoding/binary"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record/calls"
	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// decoder turns the structs of bpf/records.h into Records. The zero value is ready for use.
type decoder struct {
	call   Syscall                     // reused, so that a call allocates nothing
	blocks map[uint32][]genBlockRecord // of stacks, by thread, until its call arrives
	python map[uint32]*pythonWords     // likewise
	spare  *pythonWords                // those of the last call
}

// pythonWords are the pieces of one call's Python frames.
type pythonWords struct {
	time  uint64
	words []uint64
}

// copyAs copies a struct out of a record.
func copyAs[T any](data []byte) (value T) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)), data)
	return value
}

// decode returns nil for a piece of a stack, which becomes part of the call that follows it.
func (d *decoder) decode(data []byte) Record {
	raw := copyAs[genHeader](data)
	header := Header{PID: int(raw.Pid), TID: int(raw.Tid), Time: time.Duration(raw.Time), Held: raw.Held != 0}
	switch raw.Type {
	case genRecordTypeRECORD_CALL:
		return d.decodeCall(header, data)
	case genRecordTypeRECORD_SYSCALL:
		file := d.decodeCall(header, data).Values.File
		backing := genBacking(file % (1 << genBackingBACKING_INODE_SHIFT))
		d.call.IsMemory = backing != genBackingBACKING_OTHER
		d.call.WasMapped = backing == genBackingBACKING_MAPPED_FILE
		d.call.Inode = file >> genBackingBACKING_INODE_SHIFT
		return &d.call
	case genRecordTypeRECORD_STACK_BLOCK:
		d.keepBlock(raw.Tid, data)
		return nil
	case genRecordTypeRECORD_PYTHON:
		d.keepPython(raw, data[unsafe.Sizeof(raw):])
		return nil
	case genRecordTypeRECORD_CODE_MAPPED:
		r := copyAs[genMappingRecord](data)
		return &CodeMapped{Header: header, Address: r.Address, Length: r.Length, Offset: r.Offset, Inode: r.Inode}
	case genRecordTypeRECORD_DESCRIPTOR:
		r := copyAs[genDescriptorRecord](data)
		return &Descriptors{header, calls.Descriptors{First: r.First, Last: r.Last, IsCopy: r.IsCopy != 0}}
	case genRecordTypeRECORD_SECCOMP:
		return &Seccomp{header}
	default:
		return decodeProcess(header, copyAs[genProcessRecord](data))
	}
}

func decodeProcess(header Header, r genProcessRecord) Record {
	switch r.Header.Type {
	case genRecordTypeRECORD_FORK:
		return &Fork{Header: header, Parent: int(r.Parent), SharesMemory: r.SharesMemory != 0}
	case genRecordTypeRECORD_EXEC:
		name := unix.ByteSliceToString(r.Name[:])
		return &Exec{Header: header, Name: name, Lost: lostOf(r.Lost), IsPrivileged: r.IsPrivileged != 0}
	case genRecordTypeRECORD_STRANGER_EXEC:
		return &StrangerExec{header}
	case genRecordTypeRECORD_PTRACE:
		return &Ptrace{Header: header, Name: unix.ByteSliceToString(r.Name[:])}
	case genRecordTypeRECORD_EXIT:
		return &Exit{Header: header, WaitStatus: r.WaitStatus, OutOfMemory: r.OutOfMemory != 0, Lost: lostOf(r.Lost)}
	default:
		return &AnchorExit{header}
	}
}

func (d *decoder) decodeCall(header Header, data []byte) *Call {
	// Of what could not be read, there is a bit for each field and then one for the blob.
	const fieldBits = 1<<probes.FieldCount - 1
	r := copyAs[genCallRecord](data)
	call := &d.call.Call
	*call = Call{
		Header:     header,
		Started:    time.Duration(r.Started),
		Row:        int(r.Values.Row),
		Layout:     r.Layout,
		LostBefore: int64(r.LostBefore),
		Values: probes.Values{
			Fields:          r.Values.Fields,
			Blob:            r.Values.Blob,
			UnreadableField: r.Values.Unreadable&fieldBits != 0,
			UnreadableBlob:  r.Values.Unreadable&^fieldBits != 0,
			File:            r.File,
			Result:          r.Result,
			Errno:           int32(r.ErrorNumber),
			Failed:          r.Failed != 0,
		},
	}
	if call.Values.Failed {
		call.Limits = limitsOf(r.Limits)
	}

	call.Python = d.takePython(r.Header)
	call.PythonIsCut = r.PythonIsCut != 0 || len(call.Python) != int(r.PythonWords)

	stack := data[unsafe.Sizeof(r):]
	switch r.StackForm {
	case genStackFormSTACK_WALKED:
		call.Walked = stack
	case genStackFormSTACK_COPIED, genStackFormSTACK_DROPPED:
		call.Copied = newStackCopy(copyAs[genStackContext](stack), d.takeBlocks(r.Header))
		call.Copied.Dropped = r.StackForm == genStackFormSTACK_DROPPED
	}
	return call
}

func limitsOf(raw genLimits) calls.Limits {
	const noLimit = -1
	pageSize := int64(os.Getpagesize())
	return calls.Limits{
		Pinned:       int64(raw.PinnedPages) * pageSize,
		Memlock:      max(int64(raw.Memlock), noLimit),
		Mapped:       int64(raw.MappedPages) * pageSize,
		AddressSpace: max(int64(raw.AddressSpace), noLimit),
		Mappings:     int64(raw.Mappings),
	}
}

func (d *decoder) keepBlock(tid uint32, data []byte) {
	if d.blocks == nil {
		d.blocks = map[uint32][]genBlockRecord{}
	}
	d.blocks[tid] = append(d.blocks[tid], copyAs[genBlockRecord](data))
}

// takeBlocks returns the blocks of a call's stack, by address.
func (d *decoder) takeBlocks(call genHeader) map[uint64]*genBlockRecord {
	kept := d.blocks[call.Tid]
	delete(d.blocks, call.Tid)
	blocks := map[uint64]*genBlockRecord{}
	for i := range kept {
		if kept[i].Header.Time == call.Time { // any other belongs to a call that was lost
			blocks[kept[i].Address] = &kept[i]
		}
	}
	return blocks
}

func (d *decoder) keepPython(header genHeader, data []byte) {
	if d.python == nil {
		d.python = map[uint32]*pythonWords{}
	}
	kept := d.python[header.Tid]
	if kept == nil {
		kept, d.spare = d.spare, nil
		if kept == nil {
			kept = &pythonWords{}
		}
		d.python[header.Tid] = kept
		kept.time = 0
	}
	if kept.time != header.Time { // the others belong to a call that was lost
		*kept = pythonWords{time: header.Time, words: kept.words[:0]}
	}
	for word := range slices.Chunk(data, wordSize) {
		kept.words = append(kept.words, binary.NativeEndian.Uint64(word))
	}
}

func (d *decoder) takePython(call genHeader) []uint64 {
	kept := d.python[call.Tid]
	if kept == nil {
		return nil
	}
	delete(d.python, call.Tid)
	d.spare = kept
	if kept.time != call.Time {
		return nil
	}
	return kept.words
}
