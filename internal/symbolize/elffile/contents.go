package elffile

import (
	"io"
	"slices"
)

const (
	pageSize       = 32 << 10
	maxCachedPages = 64
)

// Contents reads a section of any size at any offset, and keeps only a few pages of it.
// It is not safe for concurrent use.
type Contents struct {
	Size   uint64 // decompressed
	source io.ReaderAt
	pages  []page // the least recently used first
}

type page struct {
	start uint64
	data  []byte // short if the file is
}

// From returns some bytes from an offset on, or none if there are none to be had. They stay valid.
func (c *Contents) From(offset uint64) []byte {
	if offset >= c.Size {
		return nil
	}
	into := offset % pageSize
	data := c.pageAt(offset - into).data
	return data[min(into, uint64(len(data))):]
}

func (c *Contents) pageAt(start uint64) page {
	var p page
	if i := slices.IndexFunc(c.pages, func(cached page) bool { return cached.start == start }); i >= 0 {
		p = c.pages[i]
		c.pages = slices.Delete(c.pages, i, i+1)
	} else {
		p = c.readPage(start)
	}
	if len(c.pages) == maxCachedPages {
		c.pages = slices.Delete(c.pages, 0, 1)
	}
	c.pages = append(c.pages, p)
	return p
}

func (c *Contents) readPage(start uint64) page {
	data := make([]byte, min(pageSize, c.Size-start))
	n, _ := c.source.ReadAt(data, int64(start))
	return page{start: start, data: data[:n]}
}

// DropCaches gives back the memory that only makes the next read faster.
func (c *Contents) DropCaches() {
	c.pages = nil
	if d, isCompressed := c.source.(*decompressor); isCompressed {
		d.stream = nil
	}
}
