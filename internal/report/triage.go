package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

var trendsGravestFirst = []analyzer.Trend{analyzer.Grows, analyzer.Unclear, analyzer.Level, analyzer.Unwatched}

var trendLabels = map[analyzer.Trend]string{
	analyzer.Grows:     "grows",
	analyzer.Unclear:   "?",
	analyzer.Level:     "level",
	analyzer.Unwatched: "-",
}

// kindState is what a report knows of one kind, or of several with the same trend.
type kindState struct {
	*usage
	trend analyzer.Trend
}

func trendOf(r *analyzer.Report, k kind) analyzer.Trend {
	return cmp.Or(r.Triage[k.Name], analyzer.Unwatched)
}

// triage says of every kind of memory whether it grows, is level or was not watched.
// Idle kinds come last, and share their paragraphs.
func triage(r *analyzer.Report) []paragraph {
	states := map[kind]kindState{}
	isIdle := map[kind]bool{}
	usesRDMA := false
	for _, k := range kinds {
		state := kindState{usage: sumUsage(r, k), trend: trendOf(r, k)}
		states[k] = state
		isIdle[k] = !state.isUsed && state.trend != analyzer.Grows && !hasConcern(r, k)
		usesRDMA = usesRDMA || k.isRDMA() && !isIdle[k]
	}

	var paragraphs []paragraph
	var idleCUDA, idleOthers []kind
	for _, k := range kindsByTrend(r) {
		state := states[k]
		switch {
		case !isIdle[k] || k.isHostMemory():
			paragraphs = append(paragraphs, state.describe(r, k))
		case k.isRegions() && !usesRDMA:
			paragraphs = append(paragraphs, state.describeNoRDMA(r, k))
		case k.isVerbsObject() && !usesRDMA:
			continue
		case k.needsCUDA():
			idleCUDA = append(idleCUDA, k)
			continue
		default:
			idleOthers = append(idleOthers, k)
			continue
		}
		if state.peakOnGPU != 0 {
			paragraphs = append(paragraphs, paragraph{Text: state.describeGPUMemory()})
		}
	}
	return slices.Concat(paragraphs, idleParagraphs(r, idleOthers), idleParagraphs(r, idleCUDA))
}

func kindsByTrend(r *analyzer.Report) []kind {
	place := func(k kind) int { return slices.Index(trendsGravestFirst, r.Triage[k.Name]) }
	return slices.SortedStableFunc(slices.Values(kinds), func(a, b kind) int { return place(a) - place(b) })
}

func hasConcern(r *analyzer.Report, k kind) bool {
	return slices.ContainsFunc(r.Findings, func(f analyzer.Finding) bool {
		return f.Kind == k.Name && f.Verdict != analyzer.Benign
	})
}

// labelled puts the trend before a text, but says "level" only of what was wholly watched.
func (s kindState) labelled(text string) paragraph {
	if where := s.whereUnwatched(); where != "" {
		text += " Not watched" + where + "."
	}
	if s.isPartial && s.trend == analyzer.Level {
		return paragraph{trendLabels[analyzer.Unclear], text + " Not everything was seen, though (see the notes)."}
	}
	return paragraph{trendLabels[s.trend], text}
}

func (s kindState) notWatched(titles string) paragraph {
	return paragraph{trendLabels[analyzer.Unwatched], titles + ": not watched" + s.whereUnwatched() + "."}
}

func (s kindState) describe(r *analyzer.Report, k kind) paragraph {
	if s.trend == analyzer.Unwatched && s.whereUnwatched() == "" {
		return s.notWatched(k.Title)
	}
	opening := k.Title + ": "
	if s.trend == analyzer.Unclear {
		opening += "undecided. "
	}
	if k.isHostMemory() {
		return s.describeHost(r, k, opening)
	}
	return s.labelled(opening + s.describeObjects(k))
}

func (s kindState) describeNoRDMA(r *analyzer.Report, regions kind) paragraph {
	opening := "No RDMA use was seen: "
	if hasUnwatchedNetwork(r) {
		opening = "No use of verbs was seen: "
	}
	switch {
	case s.trend == analyzer.Unwatched:
		return s.notWatched(regions.Title)
	case s.isSampled:
		return s.labelled(opening + "the kernel listed no region.")
	case s.hasProbedLibrary:
		return s.labelled(opening + "libibverbs was loaded, but nothing was registered.")
	default:
		return s.labelled(opening + "no process loaded libibverbs.")
	}
}

func (s kindState) describeNoCUDA() paragraph {
	switch {
	case s.trend == analyzer.Unwatched:
		return s.notWatched("CUDA memory, dma-buf descriptors and gdrcopy pins")
	case s.hasProbedLibrary:
		return s.labelled("No CUDA use was seen: libcuda was loaded, but nothing was allocated.")
	default:
		return s.labelled("No CUDA use was seen: no process loaded libcuda.")
	}
}

// idleParagraphs has one paragraph for the kinds of each trend. They are all CUDA's, or none is.
func idleParagraphs(r *analyzer.Report, idle []kind) []paragraph {
	byTrend := map[analyzer.Trend][]kind{}
	for _, k := range idle {
		trend := trendOf(r, k)
		byTrend[trend] = append(byTrend[trend], k)
	}
	var paragraphs []paragraph
	for _, trend := range slices.Sorted(maps.Keys(byTrend)) {
		group := byTrend[trend]
		state := kindState{usage: sumUsage(r, group...), trend: trend}
		paragraphs = append(paragraphs, state.describeIdle(group))
	}
	return paragraphs
}

func (s kindState) describeIdle(group []kind) paragraph {
	leavesOutCUDAKind := slices.ContainsFunc(kinds, func(k kind) bool {
		return k.needsCUDA() && !slices.Contains(group, k)
	})
	if !leavesOutCUDAKind {
		return s.describeNoCUDA()
	}
	var titles []string
	for _, k := range group {
		titles = append(titles, k.Title)
	}
	list := strings.Join(titles, ", ")
	switch {
	case s.trend == analyzer.Unwatched:
		return s.notWatched(list)
	case s.isSampled && group[0].needsCUDA():
		return s.labelled(list + ": by nvidia-smi's total.")
	case s.isSampled:
		return s.labelled(list + ": by the kernel's total.")
	default:
		return s.labelled("None in use: " + list + ".")
	}
}
