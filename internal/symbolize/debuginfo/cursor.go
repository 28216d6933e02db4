package debuginfo

import (
	"errors"
	"time"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// The parsers panic with these, and Lookup returns them.
var (
	errDamaged = errors.New("the debug data is malformed")
	errLimit   = errors.New("the debug data is beyond a limit")
	errSlow    = errors.New("the debug data takes too long to read")
)

func need(holds bool, otherwise error) {
	if !holds {
		panic(otherwise)
	}
}

// cursor reads a section in order.
type cursor struct {
	data     *Data
	in       *elffile.Contents
	at       uint64
	buffered []byte
}

func (d *Data) cursorAt(in *elffile.Contents, offset uint64) *cursor {
	return &cursor{data: d, in: in, at: offset}
}

func (c *cursor) fill() {
	need(time.Now().Before(c.data.deadline), errSlow)
	c.buffered = c.in.From(c.at)
	need(len(c.buffered) > 0, errDamaged)
}

func (c *cursor) byte() byte {
	if len(c.buffered) == 0 {
		c.fill()
	}
	b := c.buffered[0]
	c.buffered, c.at = c.buffered[1:], c.at+1
	return b
}

func (c *cursor) skip(size uint64) {
	need(size <= c.in.Size, errDamaged)
	c.buffered, c.at = c.buffered[min(size, uint64(len(c.buffered))):], c.at+size
}

func (c *cursor) fixed(size uint64) (number uint64) {
	for i := range size {
		number |= uint64(c.byte()) << (8 * i)
	}
	return number
}

func (c *cursor) leb128() (number uint64, bits int) {
	for more := true; more; bits += 7 {
		b := c.byte()
		number, more = number|uint64(b&0x7f)<<bits, b >= 0x80
	}
	return number, bits
}

func (c *cursor) unsigned() uint64 {
	number, _ := c.leb128()
	return number
}

// signed returns the two's complement.
func (c *cursor) signed() uint64 {
	number, bits := c.leb128()
	unused := max(64-bits, 0)
	return uint64(int64(number<<unused) >> unused)
}

// extent reads the length that a unit or a table starts with.
func (c *cursor) extent() (end, offsetSize uint64) {
	const marks64Bits = 0xffffffff
	length, offsetSize := c.fixed(4), uint64(4)
	if length == marks64Bits {
		length, offsetSize = c.fixed(8), 8
	}
	need(length <= c.in.Size-c.at, errDamaged)
	return c.at + length, offsetSize
}

// skipText returns the text as a value.
func (c *cursor) skipText() (v value, isEmpty bool) {
	v = value{class: text, in: c.in, number: c.at}
	for isEmpty = true; c.byte() != 0; {
		isEmpty = false
	}
	return v, isEmpty
}

func (c *cursor) text() string {
	var text []byte
	for b := c.byte(); b != 0 && len(text) < elffile.MaxName; b = c.byte() {
		text = append(text, b)
	}
	return string(text)
}
