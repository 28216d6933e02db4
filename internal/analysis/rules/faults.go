package rules

import (
	"fmt"
	"slices"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
	"github.com/mrtrace/mrtrace/internal/analysis/stacks"
	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
)

// Growth that no call explains still takes page faults. A sample of those says which line touches the new pages.

const (
	leastFaultSamples = 8
	// leastTouchedPart is one part in so many of the growth. The kernel's own writes are not sampled, as in read.
	leastTouchedPart = 8
)

// nameToucher gives an observation of a rise the line that touches most of its pages, if there is one. Where the
// process maps more as well, that line need not be the one that allocates, and so is only a suspect.
func nameToucher(o *Observation, p *sites.Process) {
	faults := p.Faults
	if faults == nil || faults.Samples < leastFaultSamples || len(o.Sites) > 0 || o.Trend == nil {
		return
	}
	shared := min(faults.End, o.Trend.To) - max(faults.Start, o.Trend.From)
	if shared < faults.Length()/2 {
		return
	}
	stack, bytes, total := heaviestLine(faults.Stayed)
	grown := float64(o.Rate.Bytes) * faults.Length().Seconds()
	if bytes == 0 || 2*bytes < total || float64(leastTouchedPart*bytes) < grown {
		return
	}
	share := fmt.Sprintf("In a sample of its page faults, %d%% of the pages that stayed were touched", 100*bytes/total)
	if stack.Own < 0 {
		if library := libraryThatTouches(stack); library != "" {
			o.Evidence += fmt.Sprintf(" %s in %s.", share, library)
		}
		return
	}
	o.Evidence += " " + share + " under this line."
	o.lead = stack
	o.Unconfirmed = o.Unexplained == nil
}

// heaviestLine returns the stack of the line with the most bytes, those, and the bytes of all.
func heaviestLine(stayed []sites.StackAmount) (stack *stacks.Stack, bytes, total int64) {
	byLine := map[string]int64{}
	for _, s := range stayed {
		line := libraryThatTouches(s.Stack)
		if own := s.Stack.Own; own >= 0 {
			line = stacks.SourceKey(s.Stack.Frames[own : own+1])
		}
		byLine[line] += s.Amount.Bytes
		total += s.Amount.Bytes
		if byLine[line] > bytes {
			stack = s.Stack
			bytes = byLine[line]
		}
	}
	return stack, bytes, total
}

// libraryThatTouches passes over memset and its like.
func libraryThatTouches(stack *stacks.Stack) string {
	isOfLibrary := func(f stacks.Frame) bool { return f.Library != "" && f.Library != middleware.System }
	i := slices.IndexFunc(stack.Frames, isOfLibrary)
	if i < 0 {
		return ""
	}
	return stack.Frames[i].Library
}
