package debuginfo

import (
	"cmp"
	"debug/dwarf"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// lookup goes outwards from the innermost scope. The line table says where
// that one is, and each inlined call says where the scope around it is.
func (u *unit) lookup(address uint64, demangle func(string) string) []trace.Line {
	var lines []trace.Line
	var line trace.Line
	if row := covering(u.lines.rows, address); row != nil {
		line = trace.Line{File: u.fileName(uint64(row.file)), Number: row.line}
	}
	for _, scope := range u.scopesAt(address) {
		tag, entry := u.entries().entryAt(scope.entry)
		if tag == dwarf.TagSubprogram {
			line.Function = u.entries().functionName(entry, demangle)
			return append(lines, line)
		}
		if len(lines) < trace.MaxLines-1 { // the last is for the function
			line.Function = u.entries().functionName(entry, demangle)
			lines = append(lines, line)
		}
		line = u.callSite(&entry)
	}
	if line.File != "" {
		lines = append(lines, line)
	}
	return lines
}

// callSite returns the file and line of an inlined call.
func (u *unit) callSite(entry *attributes) trace.Line {
	line := trace.Line{Number: uint32(entry[atCallLine].number)}
	if file := entry[atCallFile]; file.class != classAbsent {
		line.File = u.fileName(file.number)
	}
	return line
}

// functionName follows an entry to its declaration. A linkage name has the scope,
// but is used only if it is mangled: C libraries give their functions aliases there.
func (u *unit) functionName(entry attributes, demangle func(string) string) string {
	const maxReferences = 8
	var name string
	owner := u // of the entry
	for range maxReferences {
		linkageName := owner.stringOf(entry[atLinkageName])
		if readable := demangle(linkageName); readable != linkageName {
			return readable
		}
		name = cmp.Or(name, owner.stringOf(entry[atName]))

		declaration := entry[atDeclaration]
		owner = owner.unitReferredTo(declaration)
		if owner == nil {
			break
		}
		_, entry = owner.entryAt(declaration.number)
	}
	return name
}

// unitReferredTo returns the unit that has the entry to which a value refers, or nil.
func (u *unit) unitReferredTo(v value) *unit {
	switch {
	case v.class == classSupReference && u.data.Supplementary != nil:
		return u.data.Supplementary.unitAround(v.number)
	case v.class != classReference:
		return nil
	case u.firstEntry <= v.number && v.number < u.end:
		return u
	}
	return u.data.unitAround(v.number)
}
