package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

// noFrame is the index of a frame that a stack does not have.
const noFrame = -1

// maxShownCallers is how many frames are shown above the user's code.
const maxShownCallers = 4

// The marks beside a stack's frames.
const (
	ownMark     = "<- your code"
	siteMark    = "<- grows here"
	suspectMark = "<- suspect"
)

// stackRow is a frame to show, or several that are folded.
type stackRow struct {
	Name, Place, Mark string
	isFolded          bool
}

// keyFrames are the indexes that shape a folded stack. Index 0 is innermost: the probed function.
type keyFrames struct {
	anchor int // the user's code or the site, whichever is further out
	entry  int // the call into a library, or less than 0
	site   int
	top    int // the outermost that is shown
}

// foldStack gives a stack outermost first: the user's code with its callers, the library call
// that it made, the site and the probed function. The frames between are folded.
func foldStack(frames []analyzer.Frame, own, site int) []stackRow {
	if len(frames) == 0 {
		return nil
	}
	key := findKeyFrames(frames, own, site)
	var rows []stackRow
	for i := key.top; i >= 0; {
		// A single frame takes no more room than its fold would.
		if hidden := key.hiddenFrom(i); hidden > 1 {
			rows = append(rows, foldedRow(frames[i-hidden+1:i+1]))
			i -= hidden
			continue
		}
		row := stackRow{Name: frameName(frames[i]), Place: framePlace(frames[i])}
		switch i {
		case own:
			row.Mark = ownMark
		case site:
			row.Mark = siteMark
		}
		rows = append(rows, row)
		i--
	}
	return rows
}

// markAsSuspect takes the marks off a folded stack, but for the innermost, which it makes that of a suspect.
func markAsSuspect(rows []stackRow) {
	mark := suspectMark
	for i, row := range slices.Backward(rows) {
		if row.Mark != "" {
			rows[i].Mark = mark
			mark = ""
		}
	}
}

func findKeyFrames(frames []analyzer.Frame, own, site int) keyFrames {
	key := keyFrames{anchor: max(own, site, 0), entry: noFrame, site: site}
	key.top = min(key.anchor+maxShownCallers, len(frames)-1)
	main := slices.IndexFunc(frames, func(f analyzer.Frame) bool { return f.Function == "main" })
	if main >= key.anchor {
		key.top = min(key.top, main)
	}
	if own >= 0 {
		key.entry = own - 1
		for key.top > key.anchor && frames[key.top].Library != "" {
			key.top--
		}
		return key
	}
	// With no code of the user's, the call into MPI or Python says most.
	if i := slices.IndexFunc(frames[key.anchor:], isEntryPoint); i >= 0 {
		key.entry = key.anchor + i
		key.top = max(key.top, key.entry)
	}
	return key
}

func isEntryPoint(f analyzer.Frame) bool {
	isMPI := strings.HasPrefix(f.Function, "MPI_") || strings.HasPrefix(f.Function, "PMPI_")
	return isMPI || f.Function == "_PyEval_EvalFrameDefault"
}

func (k keyFrames) isShown(i int) bool {
	isNearAnchor := i >= k.anchor && i <= k.anchor+maxShownCallers
	return i == 0 || i == k.site || i == k.entry || isNearAnchor
}

// hiddenFrom counts the frames from i inwards, up to the next that is shown.
func (k keyFrames) hiddenFrom(i int) int {
	count := 0
	for !k.isShown(i - count) {
		count++
	}
	return count
}

func foldedRow(frames []analyzer.Frame) stackRow {
	var modules []string
	for _, frame := range slices.Backward(frames) {
		name, _, _ := strings.Cut(moduleName(frame), ".so")
		if name != "" && !slices.Contains(modules, name) {
			modules = append(modules, name)
		}
	}
	return stackRow{Name: fmt.Sprintf("... %d frames in %s", len(frames), strings.Join(modules, ", ")), isFolded: true}
}

func frameName(f analyzer.Frame) string { return cmp.Or(f.Function, fmt.Sprintf("%#x", f.Address)) }

// framePlace is the file and line, or else the module.
func framePlace(f analyzer.Frame) string {
	if f.Line > 0 {
		return fmt.Sprintf("%s:%d", f.File, f.Line)
	}
	return moduleName(f)
}

// pythonTag is the long part of a name such as MPI.cpython-312-x86_64-linux-gnu.so.
var pythonTag = regexp.MustCompile(`\.cpython-[\w-]+`)

func moduleName(f analyzer.Frame) string { return pythonTag.ReplaceAllString(f.Module, "") }
