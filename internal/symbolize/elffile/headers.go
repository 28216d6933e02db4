package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// tlsOffsetRelocations has the architectures that can be traced. Their files can be read on any other.
var tlsOffsetRelocations = map[elf.Machine]uint32{
	elf.EM_X86_64:  uint32(elf.R_X86_64_TPOFF64),
	elf.EM_AARCH64: uint32(elf.R_AARCH64_TLS_TPREL64),
}

// ErrForeign marks a file that is not ELF code of an architecture that can be traced.
var ErrForeign = errors.New("not a 64-bit ELF file for x86-64 or arm64")

// New parses the headers. The File keeps reading from contents, which must stay open.
// An error is [ErrForeign], wraps [ErrLimit], is that of contents, or says how the file is damaged.
//
// It does not use elf.NewFile, which copies each name and so needs gigabytes for a file of megabytes.
func New(contents io.ReaderAt) (*File, error) {
	header, err := readFileHeader(contents)
	if err != nil {
		return nil, err
	}
	f := &File{Machine: elf.Machine(header.Machine), Entry: header.Entry, contents: contents}
	f.Segments, err = readHeaders[elf.Prog64](f, "segments", header.Phoff, uint64(header.Phnum), header.Phentsize)
	if err != nil {
		return nil, err
	}
	f.Sections, err = f.readSections(header)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func readFileHeader(contents io.ReaderAt) (*elf.Header64, error) {
	var header elf.Header64
	data := make([]byte, binary.Size(header))
	n, err := contents.ReadAt(data, 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !bytes.HasPrefix(data, []byte(elf.ELFMAG)):
		return nil, ErrForeign
	case n < len(data):
		return nil, errTruncated
	}
	_, _ = binary.Decode(data, binary.LittleEndian, &header) // the sizes are equal
	_, isKnown := tlsOffsetRelocations[elf.Machine(header.Machine)]
	if elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || !isKnown {
		return nil, ErrForeign
	}
	return &header, nil
}

// readHeaders reads a table of program or section headers. What names them in an error.
func readHeaders[T any](f *File, what string, offset, count uint64, entrySize uint16) ([]T, error) {
	if count == 0 {
		return nil, nil
	}
	if err := checkLimit(what, count, maxHeaders); err != nil {
		return nil, err
	}
	if int(entrySize) != binary.Size(new(T)) {
		return nil, fmt.Errorf("the headers of its %s have the wrong size", what)
	}
	data, err := f.readAt(offset, count*uint64(entrySize))
	if err != nil {
		return nil, err
	}
	headers := make([]T, count)
	_, err = binary.Decode(data, binary.LittleEndian, headers)
	return headers, err
}

func (f *File) readSectionHeaders(header *elf.Header64) ([]elf.Section64, error) {
	count := uint64(header.Shnum)
	if count == 0 && header.Shoff != 0 { // a large number is kept in the first header
		first, err := readHeaders[elf.Section64](f, "sections", header.Shoff, 1, header.Shentsize)
		if err != nil {
			return nil, err
		}
		count = first[0].Size
	}
	return readHeaders[elf.Section64](f, "sections", header.Shoff, count, header.Shentsize)
}

func (f *File) readSections(header *elf.Header64) ([]Section, error) {
	// The names that matter are short.
	const maxSectionName, maxNameTable = 64, 1 << 20

	headers, err := f.readSectionHeaders(header)
	if err != nil || len(headers) == 0 {
		return nil, err
	}
	if int(header.Shstrndx) >= len(headers) {
		return nil, errors.New("its sections have no names")
	}
	nameTable := headers[header.Shstrndx]
	names, err := f.readAt(nameTable.Off, min(nameTable.Size, maxNameTable))
	if err != nil {
		return nil, err
	}
	sections := make([]Section, len(headers))
	for i, h := range headers {
		name := names[min(int(h.Name), len(names)):]
		name = name[:min(len(name), maxSectionName)]
		sections[i] = Section{Name: cString(name), Section64: h}
	}
	return sections, nil
}

// cString returns what comes before the first null byte.
func cString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}
