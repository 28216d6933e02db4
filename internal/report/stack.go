package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

// noFrame is the index of a frame that a stack does not have.
const noFrame = -1

// stackRow is a frame to show, or several that are folded.
type stackRow struct {
	Name, Place string
	FullName    string
	IsSite      bool
	Folded      []stackRow
}

// keyFrames are the indexes that shape a folded stack, or noFrame. Index 0 is innermost: the probed function.
type keyFrames struct{ site, call, allocation int }

// folding says how much of a stack is shown.
type folding struct {
	callers int // of the site, in the user's code
	inside  int // frames of the library, from the allocation outwards
	isNone  bool
}

// foldStack gives a stack outermost first: the site with its callers, the library call that it makes, the
// function that allocates and the probed one. The frames between are folded, and those beyond are returned apart.
func foldStack(frames []analyzer.Frame, key keyFrames, fold folding) (rows, beyond []stackRow) {
	isShown := shownFrames(frames, key, fold)
	var hidden []analyzer.Frame
	for i, frame := range slices.Backward(frames) {
		if !isShown[i] {
			hidden = append(hidden, frame)
			continue
		}
		switch {
		case len(rows) == 0:
			beyond = rowsOf(hidden)
		case len(hidden) == 1: // which takes no more room than its fold would
			rows = append(rows, briefRowOf(hidden[0]))
		case len(hidden) > 1:
			rows = append(rows, foldedRow(hidden))
		}
		hidden = nil
		row := briefRowOf(frame)
		if i == key.site || fold.isNone {
			row = rowOf(frame)
		}
		row.IsSite = i == key.site
		rows = append(rows, row)
	}
	return rows, beyond
}

func shownFrames(frames []analyzer.Frame, key keyFrames, fold folding) []bool {
	isShown := make([]bool, len(frames))
	for i := range frames {
		isInside := i > key.allocation && i <= key.allocation+fold.inside && (key.call < 0 || i < key.call)
		isKey := i == 0 || i == key.site || i == key.call || i == key.allocation
		// A helper of the user's that the site calls may be what has to change.
		isHelper := i < key.site && i > key.call && frames[i].Library == "" && frames[i].Line > 0 && i >= key.site-2
		isShown[i] = fold.isNone || isKey || isInside || isHelper
	}
	// With no code of the user's, the nearest callers say most.
	site, _ := frameAt(frames, key.site)
	isOwn := key.site >= 0 && site.Library == ""
	left := fold.callers
	for i := max(key.site, 0) + 1; i < len(frames) && left > 0 && frames[i-1].Function != "main"; i++ {
		if !isOwn || frames[i].Library == "" && frames[i].Function != "_start" {
			isShown[i] = true
			left--
		}
	}
	return isShown
}

func rowOf(f analyzer.Frame) stackRow {
	return stackRow{Name: shortName(frameName(f)), FullName: frameName(f), Place: framePlace(f)}
}

func briefRowOf(f analyzer.Frame) stackRow {
	row := rowOf(f)
	if f.Library != "" {
		row.Place = libraryPlace(f)
	}
	return row
}

func rowsOf(frames []analyzer.Frame) (rows []stackRow) {
	for _, f := range frames {
		rows = append(rows, rowOf(f))
	}
	return rows
}

func foldedRow(frames []analyzer.Frame) stackRow {
	var owners []string
	for _, frame := range frames {
		name, _, _ := strings.Cut(moduleName(frame), ".so")
		if frame.Language != "" || frame.Library == "Python" || strings.Contains(frame.ModulePath, "-packages/") {
			name = frame.Library
		}
		if name != "" && !slices.Contains(owners, name) {
			owners = append(owners, name)
		}
	}
	name := fmt.Sprintf("... %d frames", len(frames))
	if len(owners) > 0 {
		name += " in " + shortList(owners)
	}
	return stackRow{Name: name, FullName: name, Folded: rowsOf(frames)}
}
