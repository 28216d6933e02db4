// Package elffile reads what mrtrace needs from ELF executables and libraries.
//
// They belong to the traced user and may be damaged, or change while they are read.
// So nothing here panics, maps a file, or trusts a size.
//
// An address is a virtual address as the file has it, before the loader adds a [File.Bias].
// An offset is a position in the file.
package elffile

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

var errTruncated = errors.New("it is shorter than its headers say")

// File is the headers of an ELF file. It is safe for concurrent use.
type File struct {
	Machine  elf.Machine
	Entry    uint64 // the address at which a program starts
	Segments []elf.Prog64
	Sections []Section
	contents io.ReaderAt
}

// reader returns a part of the file, which may lie beyond its end.
func (f *File) reader(offset, size uint64) *io.SectionReader {
	const beyondAnyFile = math.MaxInt64 / 2
	return io.NewSectionReader(f.contents, int64(min(offset, beyondAnyFile)), int64(min(size, beyondAnyFile)))
}

// readAt returns all of a part of the file, or nothing.
func (f *File) readAt(offset, size uint64) ([]byte, error) {
	if err := checkLimit("bytes to be read at once", size, maxRead); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(f.reader(offset, size), data)
	if isEOF(err) {
		return nil, errTruncated
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func isLoadable(segment elf.Prog64) bool { return elf.ProgType(segment.Type) == elf.PT_LOAD }

// Loads reports whether one of the file's addresses is in a segment, such as in its zeroed data.
func (f *File) Loads(address uint64) bool {
	return slices.ContainsFunc(f.Segments, func(segment elf.Prog64) bool {
		return isLoadable(segment) && address-segment.Vaddr < segment.Memsz
	})
}

// Bias returns what to add to the file's addresses in a mapping of its code, given the mapping's start,
// length and offset. It reports false if the mapping has none of the code.
func (f *File) Bias(start, length, offset uint64) (uint64, bool) {
	for _, segment := range f.Segments {
		isCode := isLoadable(segment) && elf.ProgFlag(segment.Flags)&elf.PF_X != 0
		isMapped := segment.Off < offset+length && offset < segment.Off+segment.Filesz
		if isCode && isMapped {
			return start - offset + segment.Off - segment.Vaddr, true
		}
	}
	return 0, false
}

// locate returns where an address is stored, and how much of its segment follows, which is 0 if it is not stored.
func (f *File) locate(address uint64) (offset, left uint64) {
	for _, segment := range f.Segments {
		into := address - segment.Vaddr
		if isLoadable(segment) && into < segment.Filesz {
			return segment.Off + into, segment.Filesz - into
		}
	}
	return 0, 0
}

// Offset returns where an address is stored in the file, if it is.
func (f *File) Offset(address uint64) (uint64, bool) {
	offset, left := f.locate(address)
	return offset, left > 0
}

// Read returns size bytes at an address. They must lie in one segment.
func (f *File) Read(address, size uint64) ([]byte, error) {
	offset, left := f.locate(address)
	if left == 0 || size > left {
		return nil, fmt.Errorf("the file has no %d bytes at %#x", size, address)
	}
	return f.readAt(offset, size)
}

// ReadSome returns size bytes at an address, fewer where the segment ends, and none if they can't be read.
func (f *File) ReadSome(address, size uint64) []byte {
	offset, left := f.locate(address)
	data, _ := f.readAt(offset, min(size, left))
	return data
}
