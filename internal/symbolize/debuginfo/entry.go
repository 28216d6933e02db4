package debuginfo

import "debug/dwarf"

// attributes are those of a debugging information entry that matter here, each in its slot.
type attributes [slotCount]value

// slot is an index into attributes.
type slot uint8

const (
	atIgnored slot = iota // takes all the others
	atName
	atLinkageName
	atDeclaration // the entry that has what this one leaves out
	atLowPC
	atHighPC
	atRanges
	atCallFile
	atCallLine
	atStmtList
	atCompDir
	atAddrBase
	atStrOffsetsBase
	atRnglistsBase
	atDwoName
	atDwoID
	atGNURangesBase
	slotCount
)

const (
	attrMIPSLinkageName = 0x2007
	attrGNUDwoName      = 0x2130
	attrGNUDwoID        = 0x2131
	attrGNURangesBase   = 0x2132
	attrGNUAddrBase     = 0x2133
)

var slots = map[dwarf.Attr]slot{
	dwarf.AttrName:           atName,
	dwarf.AttrLinkageName:    atLinkageName,
	attrMIPSLinkageName:      atLinkageName,
	dwarf.AttrAbstractOrigin: atDeclaration,
	dwarf.AttrSpecification:  atDeclaration,
	dwarf.AttrLowpc:          atLowPC,
	dwarf.AttrHighpc:         atHighPC,
	dwarf.AttrRanges:         atRanges,
	dwarf.AttrCallFile:       atCallFile,
	dwarf.AttrCallLine:       atCallLine,
	dwarf.AttrStmtList:       atStmtList,
	dwarf.AttrCompDir:        atCompDir,
	dwarf.AttrAddrBase:       atAddrBase,
	dwarf.AttrStrOffsetsBase: atStrOffsetsBase,
	dwarf.AttrRnglistsBase:   atRnglistsBase,
	dwarf.AttrDwoName:        atDwoName,
	attrGNUDwoName:           atDwoName,
	attrGNUDwoID:             atDwoID,
	attrGNURangesBase:        atGNURangesBase,
	attrGNUAddrBase:          atAddrBase,
}

// abbreviation says what the entries with one code consist of.
type abbreviation struct {
	tag        dwarf.Tag
	specs      []attributeSpec
	size       uint64 // of an entry's attributes together, unless that varies
	sizeVaries bool
}

type attributeSpec struct {
	slot          slot
	form          uint64
	implicitConst uint64
}

// nullEntry is that of code 0, which ends a list of children.
var nullEntry abbreviation

// readAbbreviations reads a unit's table in .debug_abbrev.
func (d *Data) readAbbreviations(offset uint64, e *encoding) map[uint64]*abbreviation {
	// What these take in memory, counted in attributes.
	const itemsOfUnit, itemsOfAbbreviation = 32, 4

	table := map[uint64]*abbreviation{}
	items := itemsOfUnit
	c := d.cursorAt(d.abbrev, offset)
	for code := c.uleb128(); code != 0; code = c.uleb128() {
		abbrev := readAbbreviation(c, e)
		table[code] = abbrev
		items += itemsOfAbbreviation + len(abbrev.specs)
		require(items <= maxItems, errLimit)
	}
	d.cachedItems += items
	return table
}

func readAbbreviation(c *cursor, e *encoding) *abbreviation {
	abbrev := &abbreviation{tag: dwarf.Tag(c.uleb128())}
	c.skip(1) // whether it has children
	for {
		name := c.uleb128()
		form := c.uleb128()
		if name == 0 && form == 0 {
			return abbrev
		}
		spec := attributeSpec{slot: slots[dwarf.Attr(name)], form: form}
		if form == formImplicitConst {
			spec.implicitConst = c.sleb128()
		}
		abbrev.specs = append(abbrev.specs, spec)
		require(len(abbrev.specs) <= maxAttributes, errLimit)

		size, isFixed := e.sizeOf(form)
		abbrev.size += size
		if !isFixed {
			abbrev.sizeVaries = true
		}
	}
}

// readAbbreviationCode reads the start of an entry.
func (u *unit) readAbbreviationCode(c *cursor) *abbreviation {
	code := c.uleb128()
	if code == 0 {
		return &nullEntry
	}
	abbrev := u.abbreviations[code]
	require(abbrev != nil, errMalformed)
	return abbrev
}

// readAttributes reads the rest of an entry.
func (u *unit) readAttributes(c *cursor, abbrev *abbreviation, into *attributes) {
	*into = attributes{}
	for _, spec := range abbrev.specs {
		if spec.form == formImplicitConst {
			into[spec.slot] = value{class: classConstant, number: spec.implicitConst}
		} else {
			into[spec.slot] = c.value(spec.form, &u.encoding, u.start)
		}
	}
}

func (u *unit) entryAt(offset uint64) (dwarf.Tag, attributes) {
	c := u.data.cursorAt(u.data.info, offset)
	abbrev := u.readAbbreviationCode(c)
	var entry attributes
	u.readAttributes(c, abbrev, &entry)
	return abbrev.tag, entry
}
