package elffile

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
)

const (
	pageSize  = 32 << 10
	mostPages = 64
)

// Contents reads a section of any size at any offset, and keeps only a few pages of it.
// It is not safe for concurrent use.
type Contents struct {
	Size   uint64 // unpacked
	source io.ReaderAt
	pages  []page // the latest last
}

type page struct {
	start uint64
	data  []byte
}

// Open returns a section's contents, unpacked if need be. They are empty if there is no such section.
func (f *File) Open(name string) (*Contents, error) {
	if s := f.Section(name); s != nil && elf.SectionFlag(s.Flags)&elf.SHF_COMPRESSED != 0 {
		var header elf.Chdr64
		if err := binary.Read(f.part(s.Off, s.Size), binary.LittleEndian, &header); err != nil {
			return nil, errCut
		}
		return f.openPacked(s, uint64(binary.Size(header)), elf.CompressionType(header.Type), header.Size)
	} else if s != nil {
		return &Contents{Size: s.Size, source: f.part(s.Off, s.Size)}, checkLimit("bytes in "+name, s.Size, maxUnpacked)
	}
	if s := f.Section(strings.Replace(name, ".debug_", ".zdebug_", 1)); s != nil { // as older toolchains compress
		var header struct {
			Magic [4]byte
			Size  uint64
		}
		if err := binary.Read(f.part(s.Off, s.Size), binary.BigEndian, &header); err != nil {
			return nil, errCut
		}
		return f.openPacked(s, uint64(binary.Size(header)), elf.COMPRESS_ZLIB, header.Size)
	}
	return &Contents{}, nil
}

func (f *File) openPacked(s *Section, headerSize uint64, method elf.CompressionType, size uint64) (*Contents, error) {
	if err := checkLimit("bytes in "+s.Name, size, maxUnpacked); err != nil {
		return nil, err
	} else if method != elf.COMPRESS_ZLIB && method != elf.COMPRESS_ZSTD {
		return nil, errors.New(s.Name + " is compressed in an unknown way")
	}
	return &Contents{Size: size, source: newUnpacker(f.part(s.Off+headerSize, s.Size-headerSize), method, int64(size))}, nil
}

// From returns some bytes from an offset on, or none if there are none to be had. They stay valid.
func (c *Contents) From(offset uint64) []byte {
	if offset >= c.Size {
		return nil
	}
	p := page{start: offset - offset%pageSize}
	if i := slices.IndexFunc(c.pages, func(known page) bool { return known.start == p.start }); i >= 0 {
		p = c.pages[i]
		c.pages = slices.Delete(c.pages, i, i+1)
	} else {
		p.data = make([]byte, min(pageSize, c.Size-p.start))
		n, _ := c.source.ReadAt(p.data, int64(p.start))
		p.data = p.data[:n]
	}
	if len(c.pages) == mostPages {
		c.pages = slices.Delete(c.pages, 0, 1)
	}
	c.pages = append(c.pages, p)
	return p.data[min(offset-p.start, uint64(len(p.data))):]
}

// Rest gives back the memory that only makes the next read faster.
func (c *Contents) Rest() {
	c.pages = nil
	if u, isPacked := c.source.(*unpacker); isPacked {
		u.stream = nil
	}
}
