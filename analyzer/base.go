package analyzer

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// baseline is what an earlier run had, by names that outlast a rebuild.
type baseline map[string]*baseEntry

type baseEntry struct {
	verdict Verdict
	lines   map[string]bool // of the same functions
	rate    float64         // in each process
}

var cloneSuffix = regexp.MustCompile(`(\.(isra|constprop|part|cold|lto_priv|llvm)(\.\d+)?| \[clone [^]]*\])+$`)

// portableKey names the site alone, or with the user's code and its
// caller. Lines and addresses move from build to build, so it has none.
func portableKey(rule, kind string, frames []Frame, site, own int, siteAlone bool) string {
	name := func(i int) string {
		if i < 0 || i >= len(frames) {
			return ""
		} else if library, _, isLibrary := strings.Cut(frames[i].Module, ".so"); frames[i].Function == "" && isLibrary {
			return library
		}
		return cloneSuffix.ReplaceAllString(frames[i].Function, "")
	}
	if siteAlone || own < 0 {
		return fmt.Sprintf("%s %s %q", rule, kind, name(site))
	}
	return fmt.Sprintf("%s %s %q %q %q", rule, kind, name(site), name(own), name(own+1))
}

func (b baseline) note(key, line string, verdict Verdict) {
	if b[key] == nil {
		b[key] = &baseEntry{verdict: verdict, lines: map[string]bool{}}
	}
	if b[key].lines[line] = true; verdict.AtLeast(b[key].verdict) {
		b[key].verdict = verdict
	}
}

func lineOf(frames []Frame, own int) string {
	if own < 0 || own >= len(frames) {
		return ""
	}
	return sourceKey(frames[own : own+1])
}

func baselineOf(r *Report) baseline {
	b := baseline{}
	for _, f := range r.Findings {
		if f.Verdict == Benign {
			continue
		}
		sites := map[string]bool{portableKey(f.Rule+f.Unexplained, f.Kind, f.Stack, f.SiteFrame, f.OwnFrame, true): true}
		for _, c := range f.Callers {
			b.note(portableKey(f.Rule, f.Kind, c.Stack, c.SiteFrame, c.OwnFrame, false), lineOf(c.Stack, c.OwnFrame), f.Verdict)
			sites[portableKey(f.Rule, f.Kind, c.Stack, c.SiteFrame, c.OwnFrame, true)] = true
		}
		for key := range sites {
			b.note(key, "", f.Verdict)
			b[key].rate += float64(f.BytesPerSecond) / float64(len(f.Processes))
		}
	}
	return b
}

// splitKnown divides an observation into what the base had as gravely, and what is new.
func (b baseline) splitKnown(h *holding, o *observation) (known, fresh *observation) {
	keyOf := func(o *observation, stack trace.ID, siteAlone bool) (key, line string) {
		info, frames := h.trace.stackInfo(h.Kind, stack), h.trace.stack(stack)
		return portableKey(o.rule+o.unexplained, h.Kind.String(), frames, info.site, info.own, siteAlone), lineOf(frames, info.own)
	}
	had := func(key string) bool { return b[key] != nil && b[key].verdict.AtLeast(o.verdict) }
	// Which callers a sample has is chance, so they count only if the site has become much faster.
	if key, _ := keyOf(o, h.stackOf(o), true); o.sampled || o.unexplained != "" {
		if had(key) && float64(o.bytesPerSecond) <= 2*b[key].rate {
			return o, nil
		} else if o.isGuess || o.unexplained != "" {
			return nil, o
		}
	}
	// If a function has more growing lines than it had, there is no telling which is the new one.
	now := baseline{}
	for i := range h.found {
		for _, site := range h.found[i].origin {
			if other := &h.found[i]; other.verdict != Benign && !other.sampled {
				key, line := keyOf(other, site.Stack, false)
				now.note(key, line, other.verdict)
			}
		}
	}
	return h.split(o, func(stack trace.ID) bool {
		key, _ := keyOf(o, stack, false)
		return had(key) && (o.sampled || now[key] == nil || len(now[key].lines) <= len(b[key].lines))
	})
}
