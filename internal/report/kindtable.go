package report

import (
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// kindRow is a line of the table of the kinds that were used.
type kindRow struct {
	title, most string
	levels      []int64
	trend       analyzer.Trend
	words       string // for the trend
}

// kindTable has a row for each kind that was used, and a sentence or two for all the others.
func kindTable(r *analyzer.Report) (rows []kindRow, others string) {
	var unused, unwatched []kind
	var level []string // a job has some of each of RDMA's objects, which would fill the screen
	for _, k := range kindsByTrend(r) {
		state := kindState{usage: sumUsage(r, k), trend: trendOf(r, k)}
		var most int64
		for i := range r.Processes {
			most = max(most, k.peak(&r.Processes[i]))
		}
		isIdle := !state.isUsed && most == 0 && state.trend != analyzer.Grows && !hasConcern(r, k)
		switch {
		case k.isVerbsObject() && state.trend != analyzer.Grows && !hasConcern(r, k) && !isIdle:
			if most > 0 { // or else only releases were seen
				level = append(level, k.quantity(most))
			}
		case k.isVerbsObject() && isIdle && trendOf(r, kindNamed(analyzer.KindMR)) == state.trend:
			// What is said of the registrations holds for it too.
		case !isIdle:
			row := kindRow{title: k.Title, most: k.quantity(most), trend: state.trend, words: state.trendWords(r, k)}
			if !k.hasSizes() {
				row.most = units.Number(most)
			}
			if curves := drawnCurves(r, k); len(curves) > 0 {
				from, to := timeSpan(curves)
				row.levels, _ = resample(curves, from, to)
			}
			rows = append(rows, row)
		case state.trend == analyzer.Unwatched || state.isPartial:
			unwatched = append(unwatched, k)
		default:
			unused = append(unused, k)
		}
	}
	var sentences []string
	if len(level) > 0 {
		sentences = append(sentences, "Held at most: "+strings.Join(level, ", ")+".")
	}
	if len(unused) > 0 {
		sentences = append(sentences, "Not used: "+listKindTitles(unused)+".")
	}
	if len(unwatched) > 0 {
		opening := "Not watched: "
		if sum := sumUsage(r, unwatched...); sum.hadProbes {
			opening = "Not wholly watched: "
		}
		sentences = append(sentences, opening+listKindTitles(unwatched)+".")
	}
	return rows, strings.Join(sentences, " ")
}

const otherRDMAObjects = "other RDMA objects"

// listKindTitles has one word for CUDA's many kinds, and for RDMA's.
func listKindTitles(some []kind) string {
	const mostNamed = 2
	cuda := slices.DeleteFunc(slices.Clone(some), func(k kind) bool { return !k.needsCUDA() })
	var titles []string
	for _, k := range some {
		switch {
		case k.isVerbsObject():
			titles = append(titles, otherRDMAObjects)
		case !k.needsCUDA() || len(cuda) <= mostNamed:
			titles = append(titles, k.Title)
		}
	}
	titles = slices.Compact(titles)
	isAll := !slices.ContainsFunc(kinds, func(k kind) bool { return k.needsCUDA() && !slices.Contains(cuda, k) })
	switch {
	case len(cuda) <= mostNamed:
	case isAll:
		titles = append(titles, "CUDA")
	default:
		titles = append(titles, units.Count(len(cuda), "kind")+" of CUDA memory")
	}
	return strings.Join(titles, ", ")
}

// trendWords is the rate of a kind that grows, or else the like of "level".
func (s kindState) trendWords(r *analyzer.Report, k kind) string {
	words := map[analyzer.Trend]string{
		analyzer.Grows: "grows", analyzer.Unclear: "undecided",
		analyzer.Level: "level", analyzer.Unwatched: "not watched",
	}[s.trend]
	if rate := highestRate(r, k); s.trend == analyzer.Grows && rate > 0 && k.hasSizes() {
		words += ", " + signedRate(rate)
	}
	if s.trend == analyzer.Level && s.isPartial {
		words = "not wholly watched"
	}
	if where := s.whereUnwatched(); where != "" && s.trend == analyzer.Unwatched {
		words += where
	} else if where != "" {
		words += "; not watched" + where
	}
	return words
}

// highestRate is that of the process in which a kind's findings add up to the most.
func highestRate(r *analyzer.Report, k kind) (highest int64) {
	rates := map[int]int64{}
	for _, f := range concerns(r) {
		for _, id := range f.Processes {
			if f.Kind == k.Name && f.Rule == analyzer.RuleGrowth {
				rates[id] += f.BytesPerSecond / int64(len(f.Processes))
				highest = max(highest, rates[id])
			}
		}
	}
	return highest
}
