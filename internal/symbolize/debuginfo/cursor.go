package debuginfo

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// cursor reads a section in order. Its methods panic as require does.
type cursor struct {
	data     *Data
	section  *elffile.Contents
	offset   uint64
	buffered []byte // from the offset on
}

func (d *Data) cursorAt(section *elffile.Contents, offset uint64) *cursor {
	return &cursor{data: d, section: section, offset: offset}
}

func (c *cursor) fill() {
	require(time.Now().Before(c.data.deadline), errSlow)
	c.buffered = c.section.From(c.offset)
	require(len(c.buffered) > 0, errMalformed)
}

func (c *cursor) byte() byte {
	if len(c.buffered) == 0 {
		c.fill()
	}
	b := c.buffered[0]
	c.buffered = c.buffered[1:]
	c.offset++
	return b
}

func (c *cursor) skip(size uint64) {
	require(size <= c.section.Size, errMalformed)
	c.buffered = c.buffered[min(size, uint64(len(c.buffered))):]
	c.offset += size
}

// fixed reads a little-endian number of some bytes.
func (c *cursor) fixed(size uint64) uint64 {
	var number uint64
	for i := range size {
		number |= uint64(c.byte()) << (8 * i)
	}
	return number
}

// leb128 reads a number of any length, and says how many bits it had.
func (c *cursor) leb128() (number uint64, bits int) {
	const more = 0x80
	for {
		b := c.byte()
		number |= uint64(b&^more) << bits
		bits += 7
		if b&more == 0 {
			return number, bits
		}
	}
}

func (c *cursor) uleb128() uint64 {
	number, _ := c.leb128()
	return number
}

// sleb128 returns the two's complement.
func (c *cursor) sleb128() uint64 {
	number, bits := c.leb128()
	unused := max(64-bits, 0)
	return uint64(int64(number<<unused) >> unused)
}

// initialLength reads what a unit or a table starts with. It returns where
// that ends, and the size of an offset in it: 4, or 8 in the 64-bit format.
func (c *cursor) initialLength() (end, offsetSize uint64) {
	const marks64Bits = 0xffffffff
	offsetSize = 4
	length := c.fixed(offsetSize)
	if length == marks64Bits {
		offsetSize = 8
		length = c.fixed(offsetSize)
	}
	require(length <= c.section.Size-c.offset, errMalformed)
	return c.offset + length, offsetSize
}

// version reads that of a unit or a table.
func (c *cursor) version() uint64 {
	version := c.fixed(2)
	require(2 <= version && version <= 5, errMalformed)
	return version
}

// skipString returns a string as a value, which costs no memory.
func (c *cursor) skipString() (v value, isEmpty bool) {
	start := c.offset
	isEmpty = true
	for c.byte() != 0 {
		isEmpty = false
	}
	return value{class: classString, section: c.section, number: start}, isEmpty
}

// string reads one, and cuts it at elffile.MaxName.
func (c *cursor) string() string {
	var text []byte
	for b := c.byte(); b != 0 && len(text) < elffile.MaxName; b = c.byte() {
		text = append(text, b)
	}
	return string(text)
}
