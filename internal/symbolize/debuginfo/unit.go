package debuginfo

import "debug/dwarf"

// unit is a compilation unit.
type unit struct {
	data              *Data
	start, first, end uint64 // its header, and its entries
	encoding
	abbreviations map[uint64]*abbreviation
	root          attributes

	isRead bool // and so are the rest
	lines  lineTable
	scopes []scope // a function comes before the calls inlined into it
}

// scope is a range of a function or an inlined call.
type scope struct {
	span
	entry uint64
}

// attributes are those of an entry that matter here, each in its slot.
type attributes [slotCount]value

const (
	ignored = iota
	plainName
	linkageName
	origin
	lowAddress
	highAddress
	rangeList
	callFile
	callLine
	lineProgram
	buildFolder
	addressBase
	textOffsetsBase
	rangesBase
	slotCount
)

const attrMIPSLinkageName = 0x2007

var slots = map[dwarf.Attr]uint8{
	dwarf.AttrName: plainName, dwarf.AttrLinkageName: linkageName, attrMIPSLinkageName: linkageName,
	dwarf.AttrAbstractOrigin: origin, dwarf.AttrSpecification: origin,
	dwarf.AttrLowpc: lowAddress, dwarf.AttrHighpc: highAddress, dwarf.AttrRanges: rangeList,
	dwarf.AttrCallFile: callFile, dwarf.AttrCallLine: callLine, dwarf.AttrStmtList: lineProgram, dwarf.AttrCompDir: buildFolder,
	dwarf.AttrAddrBase: addressBase, dwarf.AttrStrOffsetsBase: textOffsetsBase, dwarf.AttrRnglistsBase: rangesBase,
}

type abbreviation struct {
	tag    dwarf.Tag
	fields []field
	size   uint64 // of its fields together, if each has a fixed one
	varies bool
}

type field struct {
	slot           uint8
	form, implicit uint64
}

// unitAt reads a unit's header and first entry.
func (d *Data) unitAt(start uint64) *unit {
	if u := d.units[start]; u != nil {
		return u
	} else if d.cached > mostCached {
		d.units, d.cached = map[uint64]*unit{}, 0
	}
	u, c := &unit{data: d, start: start}, d.cursorAt(d.info, start)
	u.end, u.offsetSize = c.extent()
	u.version = c.fixed(2)
	need(2 <= u.version && u.version <= 5, errDamaged)
	var abbreviations uint64
	if u.version < 5 {
		abbreviations, u.addressSize = c.fixed(u.offsetSize), c.fixed(1)
	} else {
		const typeUnit, skeletonUnit, splitUnit, splitTypeUnit, idSize = 2, 4, 5, 6, 8
		sort := c.byte()
		u.addressSize, abbreviations = c.fixed(1), c.fixed(u.offsetSize)
		switch sort {
		case skeletonUnit, splitUnit:
			c.skip(idSize)
		case typeUnit, splitTypeUnit:
			c.skip(idSize + u.offsetSize)
		}
	}
	need(u.addressSize == 8, errDamaged)
	u.first, u.abbreviations = c.at, d.readAbbreviations(abbreviations, &u.encoding)
	u.readFields(c, u.readCode(c), &u.root)
	d.units[start] = u
	return u
}

func (d *Data) readAbbreviations(offset uint64, e *encoding) map[uint64]*abbreviation {
	const unitsOwnSize = 32
	table, c, count := map[uint64]*abbreviation{}, d.cursorAt(d.abbreviations, offset), unitsOwnSize
	for code := c.unsigned(); code != 0; code = c.unsigned() {
		a := &abbreviation{tag: dwarf.Tag(c.unsigned())}
		c.skip(1) // whether it has children
		for name, form := c.unsigned(), c.unsigned(); name|form != 0; name, form = c.unsigned(), c.unsigned() {
			f := field{slot: slots[dwarf.Attr(name)], form: form}
			if form == formImplicitConst {
				f.implicit = c.signed()
			}
			size, isFixed := e.sizeOf(form)
			a.fields, a.size, a.varies = append(a.fields, f), a.size+size, a.varies || !isFixed
			need(len(a.fields) <= mostAttributes, errLimit)
		}
		table[code], count = a, count+len(a.fields)+4
		need(count <= mostItems, errLimit)
	}
	d.cached += count
	return table
}

var endOfChildren abbreviation

// readCode reads the start of an entry.
func (u *unit) readCode(c *cursor) *abbreviation {
	code := c.unsigned()
	if code == 0 {
		return &endOfChildren
	}
	a := u.abbreviations[code]
	need(a != nil, errDamaged)
	return a
}

func (u *unit) readFields(c *cursor, a *abbreviation, into *attributes) {
	*into = attributes{}
	for _, f := range a.fields {
		if f.form == formImplicitConst {
			into[f.slot] = value{class: constant, number: f.implicit}
		} else {
			into[f.slot] = c.value(f.form, &u.encoding, u.start)
		}
	}
}

func (u *unit) entryAt(offset uint64) (tag dwarf.Tag, entry attributes) {
	c := u.data.cursorAt(u.data.info, offset)
	a := u.readCode(c)
	u.readFields(c, a, &entry)
	return a.tag, entry
}

func (u *unit) readScopes() (scopes []scope) {
	var entry attributes
	for c := u.data.cursorAt(u.data.info, u.first); c.at < u.end; {
		offset := c.at
		a := u.readCode(c)
		isScope := a.tag == dwarf.TagSubprogram || a.tag == dwarf.TagInlinedSubroutine
		if !isScope && !a.varies {
			c.skip(a.size)
		} else if u.readFields(c, a, &entry); isScope {
			u.eachRange(&entry, func(s span) {
				need(len(scopes) < mostItems, errLimit)
				scopes = append(scopes, scope{s, offset})
			})
		}
	}
	return scopes
}
