package debuginfo

// addressSize is that of every unit that is read.
const addressSize = 8

// encoding is what the sizes of forms depend on, in a unit or a line table.
type encoding struct{ version, offsetSize uint64 }

// The forms, from section 7.5.6 of DWARF 5 and GNU's extensions.
const (
	formAddr          = 0x01
	formBlock2        = 0x03
	formBlock4        = 0x04
	formData2         = 0x05
	formData4         = 0x06
	formData8         = 0x07
	formString        = 0x08
	formBlock         = 0x09
	formBlock1        = 0x0a
	formData1         = 0x0b
	formFlag          = 0x0c
	formSdata         = 0x0d
	formStrp          = 0x0e
	formUdata         = 0x0f
	formRefAddr       = 0x10
	formRef1          = 0x11
	formRef2          = 0x12
	formRef4          = 0x13
	formRef8          = 0x14
	formRefUdata      = 0x15
	formIndirect      = 0x16
	formSecOffset     = 0x17
	formExprloc       = 0x18
	formFlagPresent   = 0x19
	formStrx          = 0x1a
	formAddrx         = 0x1b
	formRefSup4       = 0x1c
	formStrpSup       = 0x1d
	formData16        = 0x1e
	formLineStrp      = 0x1f
	formRefSig8       = 0x20
	formImplicitConst = 0x21
	formLoclistx      = 0x22
	formRnglistx      = 0x23
	formRefSup8       = 0x24
	formStrx1         = 0x25
	formStrx2         = 0x26
	formStrx3         = 0x27
	formStrx4         = 0x28
	formAddrx1        = 0x29
	formAddrx2        = 0x2a
	formAddrx3        = 0x2b
	formAddrx4        = 0x2c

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

// value reads one of a form, or skips it if the form is of no use here. References within a unit count from
// unitStart. Forms that differ only in their sizes have consecutive numbers, from which the sizes follow.
func (c *cursor) value(form uint64, e *encoding, unitStart uint64) value {
	for form == formIndirect {
		form = c.uleb128()
	}
	switch form {
	case formAddr:
		return value{class: classAddress, number: c.fixed(addressSize)}
	case formAddrx, formGNUAddrIndex:
		return value{class: classAddressIndex, number: c.uleb128()}
	case formAddrx1, formAddrx2, formAddrx3, formAddrx4:
		return value{class: classAddressIndex, number: c.fixed(1 + form - formAddrx1)}
	case formData1, formFlag:
		return value{class: classConstant, number: c.fixed(1)}
	case formData2, formData4, formData8:
		return value{class: classConstant, number: c.fixed(2 << (form - formData2))}
	case formSdata:
		return value{class: classConstant, number: c.sleb128()}
	case formUdata, formLoclistx:
		return value{class: classConstant, number: c.uleb128()}
	case formSecOffset:
		return value{class: classConstant, number: c.fixed(e.offsetSize)}
	case formRnglistx:
		return value{class: classRnglistIndex, number: c.uleb128()}
	case formString:
		v, _ := c.skipString()
		return v
	case formStrp:
		return value{class: classString, number: c.fixed(e.offsetSize), section: c.data.str}
	case formLineStrp:
		return value{class: classString, number: c.fixed(e.offsetSize), section: c.data.lineStr}
	case formStrpSup, formGNUStrpAlt:
		offset := c.fixed(e.offsetSize)
		if supplementary := c.data.Supplementary; supplementary != nil {
			return value{class: classString, number: offset, section: supplementary.str}
		}
	case formStrx, formGNUStrIndex:
		return value{class: classStringIndex, number: c.uleb128()}
	case formStrx1, formStrx2, formStrx3, formStrx4:
		return value{class: classStringIndex, number: c.fixed(1 + form - formStrx1)}
	case formRef1, formRef2, formRef4, formRef8:
		return value{class: classReference, number: unitStart + c.fixed(1<<(form-formRef1))}
	case formRefUdata:
		return value{class: classReference, number: unitStart + c.uleb128()}
	case formRefAddr:
		if e.version == 2 {
			return value{class: classReference, number: c.fixed(addressSize)}
		}
		return value{class: classReference, number: c.fixed(e.offsetSize)}
	case formGNURefAlt:
		return value{class: classSupReference, number: c.fixed(e.offsetSize)}
	case formRefSup4:
		return value{class: classSupReference, number: c.fixed(4)}
	case formRefSup8:
		return value{class: classSupReference, number: c.fixed(8)}
	case formBlock1:
		c.skip(c.fixed(1))
	case formBlock2:
		c.skip(c.fixed(2))
	case formBlock4:
		c.skip(c.fixed(4))
	case formBlock, formExprloc:
		c.skip(c.uleb128())
	case formRefSig8:
		c.skip(8)
	case formData16:
		c.skip(16)
	default:
		require(form == formFlagPresent, errMalformed)
	}
	return value{}
}
