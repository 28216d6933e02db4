package debuginfo

import "github.com/mrtrace/mrtrace/internal/symbolize/elffile"

// value is an attribute's value. What it points to is read only if it is needed.
type value struct {
	class  class
	number uint64
	in     *elffile.Contents // of a text
}

type class uint8

const (
	absent class = iota
	constant
	address
	addressIndex
	text
	textIndex
	rangesIndex
	reference
	sharedReference
)

// encoding is the sizes that depend on the unit or table.
type encoding struct{ version, offsetSize, addressSize uint64 }

// The forms, from section 7.5.6 of DWARF 5 and GNU's extensions.
const (
	formAddr = iota + 1
	_
	formBlock2
	formBlock4
	formData2
	formData4
	formData8
	formString
	formBlock
	formBlock1
	formData1
	formFlag
	formSdata
	formStrp
	formUdata
	formRefAddr
	formRef1
	formRef2
	formRef4
	formRef8
	formRefUdata
	formIndirect
	formSecOffset
	formExprloc
	formFlagPresent
	formStrx
	formAddrx
	formRefSup4
	formStrpSup
	formData16
	formLineStrp
	formRefSig8
	formImplicitConst
	formLoclistx
	formRnglistx
	formRefSup8
	formStrx1
	formStrx2
	formStrx3
	formStrx4
	formAddrx1
	formAddrx2
	formAddrx3
	formAddrx4

	formGNUAddrIndex = 0x1f01
	formGNUStrIndex  = 0x1f02
	formGNURefAlt    = 0x1f20
	formGNUStrpAlt   = 0x1f21
)

// sizeOf knows the common forms, so that most entries can be skipped unread.
func (e *encoding) sizeOf(form uint64) (size uint64, isFixed bool) {
	switch form {
	case formFlagPresent, formImplicitConst:
		return 0, true
	case formData1, formFlag, formStrx1:
		return 1, true
	case formData2, formStrx2:
		return 2, true
	case formData4, formRef4:
		return 4, true
	case formData8, formAddr:
		return 8, true
	case formStrp, formLineStrp, formSecOffset:
		return e.offsetSize, true
	}
	return 0, false
}

// value reads one of a form. References within a unit count from unitStart.
func (c *cursor) value(form uint64, e *encoding, unitStart uint64) value {
	for form == formIndirect {
		form = c.unsigned()
	}
	switch d := c.data; form {
	case formAddr:
		return value{class: address, number: c.fixed(e.addressSize)}
	case formAddrx, formGNUAddrIndex:
		return value{class: addressIndex, number: c.unsigned()}
	case formAddrx1, formAddrx2, formAddrx3, formAddrx4:
		return value{class: addressIndex, number: c.fixed(1 + form - formAddrx1)}
	case formData1, formFlag:
		return value{class: constant, number: c.fixed(1)}
	case formData2, formData4, formData8:
		return value{class: constant, number: c.fixed(2 << (form - formData2))}
	case formSdata:
		return value{class: constant, number: c.signed()}
	case formUdata, formLoclistx:
		return value{class: constant, number: c.unsigned()}
	case formSecOffset:
		return value{class: constant, number: c.fixed(e.offsetSize)}
	case formRnglistx:
		return value{class: rangesIndex, number: c.unsigned()}
	case formString:
		v, _ := c.skipText()
		return v
	case formStrp:
		return value{text, c.fixed(e.offsetSize), d.texts}
	case formLineStrp:
		return value{text, c.fixed(e.offsetSize), d.lineTexts}
	case formStrpSup, formGNUStrpAlt:
		if offset := c.fixed(e.offsetSize); d.Shared != nil {
			return value{text, offset, d.Shared.texts}
		}
	case formStrx, formGNUStrIndex:
		return value{class: textIndex, number: c.unsigned()}
	case formStrx1, formStrx2, formStrx3, formStrx4:
		return value{class: textIndex, number: c.fixed(1 + form - formStrx1)}
	case formRef1, formRef2, formRef4, formRef8:
		return value{class: reference, number: unitStart + c.fixed(1<<(form-formRef1))}
	case formRefUdata:
		return value{class: reference, number: unitStart + c.unsigned()}
	case formRefAddr:
		if e.version == 2 {
			return value{class: reference, number: c.fixed(e.addressSize)}
		}
		return value{class: reference, number: c.fixed(e.offsetSize)}
	case formGNURefAlt:
		return value{class: sharedReference, number: c.fixed(e.offsetSize)}
	case formRefSup4:
		return value{class: sharedReference, number: c.fixed(4)}
	case formRefSup8:
		return value{class: sharedReference, number: c.fixed(8)}
	case formBlock1:
		c.skip(c.fixed(1))
	case formBlock2:
		c.skip(c.fixed(2))
	case formBlock4:
		c.skip(c.fixed(4))
	case formBlock, formExprloc:
		c.skip(c.unsigned())
	case formRefSig8:
		c.skip(8)
	case formData16:
		c.skip(16)
	default:
		need(form == formFlagPresent, errDamaged)
	}
	return value{}
}

// indexed reads an element of one of the unit's tables.
func (u *unit) indexed(in *elffile.Contents, base value, index, size uint64) uint64 {
	return u.data.cursorAt(in, base.number+index*size).fixed(size)
}

func (u *unit) addressAt(index uint64) uint64 {
	return u.indexed(u.data.addresses, u.root[addressBase], index, u.addressSize)
}

func (u *unit) address(v value) uint64 {
	if v.class == addressIndex {
		return u.addressAt(v.number)
	}
	return v.number
}

func (u *unit) text(v value) string {
	switch d := u.data; {
	case v.class == text:
		return d.cursorAt(v.in, v.number).text()
	case v.class == textIndex && d.textOffsets.Size > 0:
		return d.cursorAt(d.texts, u.indexed(d.textOffsets, u.root[textOffsetsBase], v.number, u.offsetSize)).text()
	}
	return ""
}
