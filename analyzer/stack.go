package analyzer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func (t *replayed) knownStack(id trace.ID) *knownStack {
	known := t.stacks[id]
	if known == nil {
		known = t.catalog.stackOf(t, id)
		t.stacks[id] = known
	}
	return known
}

func (t *replayed) stack(id trace.ID) []Frame { return t.knownStack(id).frames }

// sourceKey is equal for stacks that are the same in the source: in other
// processes, and where the compiler made several calls of one.
func sourceKey(frames []Frame) string {
	var key strings.Builder
	for _, f := range frames {
		if f.Line > 0 {
			fmt.Fprintf(&key, "%q %q %d\n", f.Function, f.FilePath, f.Line)
		} else {
			fmt.Fprintf(&key, "%q %q %#x\n", f.Function, f.Module, f.Address)
		}
	}
	return key.String()
}

// stackInfo is what a stack says about one kind of memory.
type stackInfo struct {
	isStartUp    bool
	own, site    int
	key, cause   string // see siteKey and causeKey
	call         string // the sourceKey of the probed function and its caller
	owner        string
	viaAllocator bool
	library      *middleware.Library
	store        *middleware.Store
}

func classify(kind trace.Kind, frames []Frame) *stackInfo {
	info := &stackInfo{
		own: ownFrame(frames), site: siteFrame(kind, frames), key: siteKey(kind, frames), cause: causeKey(kind, frames), owner: ownerOf(kind, frames),
		isStartUp: isStartUp(frames), call: sourceKey(frames[:min(len(frames), 2)]),
		viaAllocator: slices.ContainsFunc(frames[:min(pastAllocator(frames), len(frames))], func(f Frame) bool { return strings.Contains(f.Function, "alloc") }),
	}
	info.library, info.store = storeOf(kind, frames)
	return info
}

type stackOfKind struct {
	kind  uint32 // as a byte it would leave padding, which slows hashing
	stack trace.ID
}

func (t *replayed) stackInfo(kind trace.Kind, id trace.ID) *stackInfo {
	key := stackOfKind{uint32(kind), id}
	info := t.infos[key]
	if info == nil {
		info = t.catalog.infoOf(t.knownStack(id), kind)
		t.infos[key] = info
	}
	return info
}

func (h *holding) infoOf(site *ledger.Site) *stackInfo { return h.trace.stackInfo(h.Kind, site.Stack) }

// versionOf is the version of a library that a stack passes through, or "".
func (t *replayed) versionOf(library string, stack trace.ID) string {
	for _, id := range t.Stacks[stack].Locations {
		if m := t.Modules[t.Locations[id].Module]; m.Version != "" {
			if known := middleware.Of(m.Name, m.Path, ""); known != nil && known.Name == library {
				return m.Version
			}
		}
	}
	return ""
}

// origin is the ledger's sites that are judged as one.
type origin []*ledger.Site

func (o origin) history() ledger.History {
	var parts []ledger.History
	for _, site := range o {
		parts = append(parts, site.History)
	}
	return ledger.Sum(parts...)
}

// origins has one entry for each place in the user's code, with its callers. A
// stack that was dropped under load goes with the whole ones that it is the
// start of, if those are all of one place.
func (h *holding) origins() []origin {
	sites := origin(h.exactSites())
	if h.keys == nil {
		h.keys = map[trace.ID]string{}
		for _, site := range sites {
			h.keys[site.Stack] = h.keyOf(site, sites)
		}
	}
	return sites.groupBy(func(site *ledger.Site) string { return h.keys[site.Stack] })
}

// exactSites leaves out what is older than the trace, and the heap's samples.
func (h *holding) exactSites() []*ledger.Site {
	return slices.DeleteFunc(slices.Clone(h.Sites()), func(site *ledger.Site) bool { return site.Stack == 0 && !h.trace.Header.Sampled || isHeap(site) })
}

func (h *holding) keyOf(site *ledger.Site, all origin) string {
	if h.trace.Stacks[site.Stack].End != trace.StackDropped {
		return h.infoOf(site).key
	}
	start, places := h.trace.stack(site.Stack), []string{}
	for _, other := range all {
		frames := h.trace.stack(other.Stack)
		if h.trace.Stacks[other.Stack].End != trace.StackDropped && len(frames) >= len(start) && slices.Equal(frames[:len(start)], start) &&
			!slices.Contains(places, h.infoOf(other).key) {
			places = append(places, h.infoOf(other).key)
		}
	}
	if len(places) == 1 {
		return places[0]
	}
	return sourceKey(start)
}

func (o origin) groupBy(keyOf func(*ledger.Site) string) (groups []origin) {
	index := map[string]int{}
	for _, site := range o {
		key := keyOf(site)
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], site)
	}
	return groups
}
