package debuginfo

import "github.com/mrtrace/mrtrace/internal/symbolize/elffile"

// value is an attribute's value. What it points to is read only if it is needed.
type value struct {
	class   class
	number  uint64
	section *elffile.Contents // only for classString
}

// class says what a value's number is.
type class uint8

const (
	classAbsent       class = iota // nothing: the attribute is missing, or its form is of no use here
	classConstant                  // itself, or an offset in the section that the attribute implies
	classAddress                   // an address
	classAddressIndex              // an index into the unit's part of .debug_addr
	classString                    // an offset in the value's section
	classStringIndex               // an index into the unit's part of .debug_str_offsets
	classRnglistIndex              // an index into the unit's offsets in .debug_rnglists
	classReference                 // an entry's offset in .debug_info
	classSupReference              // the same, in the supplementary file
)

// element reads from one of the unit's arrays. Base is the attribute that says where that starts.
func (u *unit) element(section *elffile.Contents, base slot, index, size uint64) uint64 {
	return u.data.cursorAt(section, u.root[base].number+index*size).fixed(size)
}

func (u *unit) indexedAddress(index uint64) uint64 {
	return u.element(u.data.addr, atAddrBase, index, addressSize)
}

// addressOf returns 0 for a value that is absent.
func (u *unit) addressOf(v value) uint64 {
	if v.class == classAddressIndex {
		return u.indexedAddress(v.number)
	}
	return v.number
}

// stringOf returns "" for a value that is no string.
func (u *unit) stringOf(v value) string {
	d := u.data
	switch {
	case v.class == classString:
		return d.cursorAt(v.section, v.number).string()
	case v.class == classStringIndex && d.strOffsets.Size > 0:
		offset := u.element(d.strOffsets, atStrOffsetsBase, v.number, u.offsetSize)
		return d.cursorAt(d.str, offset).string()
	}
	return ""
}
