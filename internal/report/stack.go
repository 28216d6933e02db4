package report

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

// row is a frame to show, or several that are folded.
type row struct{ Name, Place, Mark string }

// fold gives a stack outermost first: the user's code with its callers, the library call
// that it made, the site and the probed function. The frames between are folded.
func fold(frames []analyzer.Frame, own, site int) (rows []row) {
	const mostCallers = 4
	if len(frames) == 0 {
		return nil
	}
	inner := max(own, site, 0)
	top := min(inner+mostCallers, len(frames)-1)
	if main := slices.IndexFunc(frames, func(f analyzer.Frame) bool { return f.Function == "main" }); main >= inner {
		top = min(top, main)
	}
	for own >= 0 && top > inner && frames[top].Library != "" {
		top--
	}
	// With no code of the user's, the outermost library call says most.
	entry := own - 1
	if own < 0 {
		entry = slices.IndexFunc(frames[inner:], func(f analyzer.Frame) bool { return isEntry(f.Function) })
		if entry >= 0 {
			entry += inner
			top = max(top, entry)
		}
	}
	isShown := func(i int) bool { return i == 0 || i == site || i == entry || i >= inner && i <= inner+mostCallers }
	for i := top; i >= 0; i-- {
		end := i
		for !isShown(end) && !isShown(end-1) {
			end--
		}
		switch {
		case end < i:
			rows, i = append(rows, row{Name: fmt.Sprintf("... %d frames in %s", i-end+1, modulesOf(frames[end:i+1]))}), end
		case i == own:
			rows = append(rows, row{nameOf(frames[i]), placeOf(frames[i]), "<- your code"})
		case i == site:
			rows = append(rows, row{nameOf(frames[i]), placeOf(frames[i]), "<- grows here"})
		default:
			rows = append(rows, row{Name: nameOf(frames[i]), Place: placeOf(frames[i])})
		}
	}
	return rows
}

func isEntry(function string) bool {
	return strings.HasPrefix(strings.TrimPrefix(function, "P"), "MPI_") || function == "_PyEval_EvalFrameDefault"
}

func (p *page) stack(frames []analyzer.Frame, own, site int) {
	rows := fold(frames, own, site)
	nameWidth, placeWidth := 0, 0
	for _, r := range rows {
		if !strings.HasPrefix(r.Name, "... ") {
			nameWidth, placeWidth = max(nameWidth, min(len(r.Name), width/2)), max(placeWidth, len(r.Place))
		}
	}
	for _, r := range rows {
		p.line(fmt.Sprintf("%s%-*s   %-*s   %s", indent, nameWidth, r.Name, placeWidth, r.Place, r.Mark))
	}
}

func nameOf(f analyzer.Frame) string { return cmp.Or(f.Function, fmt.Sprintf("%#x", f.Address)) }

func placeOf(f analyzer.Frame) string {
	if f.Line > 0 {
		return fmt.Sprintf("%s:%d", f.File, f.Line)
	}
	return pythonTag.ReplaceAllString(f.Module, "")
}

var pythonTag = regexp.MustCompile(`\.cpython-[\w-]+`)

func modulesOf(frames []analyzer.Frame) string {
	var names []string
	for _, frame := range slices.Backward(frames) {
		if name, _, _ := strings.Cut(pythonTag.ReplaceAllString(frame.Module, ""), ".so"); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}
