package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

type kindWords struct {
	title string
	noun  string
}

var titles = map[trace.Kind]string{
	trace.KindMR: "RDMA registrations", trace.KindCUDAPinned: "CUDA pinned host buffers", trace.KindCUDADevice: "CUDA device allocations",
	trace.KindCUDAManaged: "CUDA managed allocations", trace.KindCUDAVMM: "CUDA VMM allocations", trace.KindCUDAIPC: "CUDA IPC imports",
	trace.KindDMABuf: "dma-buf descriptors", trace.KindGDR: "gdrcopy pins", trace.KindHost: "host memory",
}

func kindOf(name string) kindWords {
	for kind, title := range titles {
		if kind.String() != name {
			continue
		} else if kind == trace.KindHost {
			return kindWords{title, "block"}
		}
		return kindWords{title, kind.Noun()}
	}
	return kindWords{name + " allocations", "allocation"}
}

// headlines are by rule, or by what is unexplained.
var headlines = map[string]string{
	"freed-while-registered": "memory is freed while it is registered",
	"stale-registration":     "a registration outlives its memory, whose address is in use again",
	"ipc-outlives-owner":     "imported GPU memory outlives its owner's free",
	"hidden-reference":       "a hidden reference keeps GPU memory that was freed",
	"duplicate":              "one range is registered again and again",
	"failed-release":         "a release fails",

	"first-touch":       "host memory grows by first touch, with no call to explain it",
	"copy-on-write":     "host memory grows by copy-on-write, with no call to explain it",
	"shared-memory":     "shared memory grows, with no call to explain it",
	"kernel-memory":     "kernel memory grows, with no call to explain it",
	"gpu-memory":        "GPU memory grows, with no call to explain it",
	"pinned":            "pinned memory grows, with no call to explain it",
	"regions":           "RDMA registrations grow, with no call to explain it",
	"queue-pairs":       "queue pairs pile up",
	"completion-queues": "completion queues pile up",
	"domains":           "protection domains pile up",
}

func headline(f analyzer.Finding) string {
	subject, grow := kindOf(f.Kind).title, "grow"
	if f.Kind == "host" {
		grow = "grows"
	}
	switch {
	case f.Rule == "failed-acquire":
		return "acquiring " + subject + " fails"
	case headlines[f.Rule] != "":
		return headlines[f.Rule]
	case headlines[f.Unexplained] != "":
		return headlines[f.Unexplained]
	case f.Verdict == analyzer.Leak:
		return subject + " " + grow + " without bound"
	}
	return subject + " may be growing"
}

// at names the function that a finding is about.
func at(f analyzer.Finding) string {
	if f.SiteFrame < 0 || f.SiteFrame >= len(f.Stack) {
		return ""
	}
	if f.Unconfirmed {
		return fmt.Sprintf(", perhaps in %s (%s)", nameOf(f.Stack[f.SiteFrame]), placeOf(f.Stack[f.SiteFrame]))
	}
	return fmt.Sprintf(" in %s (%s)", nameOf(f.Stack[f.SiteFrame]), placeOf(f.Stack[f.SiteFrame]))
}

func suspects(r *analyzer.Report) []analyzer.Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f analyzer.Finding) bool { return f.Verdict == analyzer.Benign })
}

// Answer is the report in a word and a sentence.
func Answer(r *analyzer.Report) (verdict, sentence string) {
	found, verdict := suspects(r), strings.ToUpper(string(r.Verdict))
	isHidden := len(r.BaseFindings) > 0 || slices.ContainsFunc(r.Suppressions, func(s analyzer.Suppression) bool { return s.Hits > 0 })
	switch {
	case len(found) > 0:
		sentence = headline(found[0]) + at(found[0])
		if len(found) > 1 {
			sentence += ", and " + units.Count(len(found)-1, "more finding")
		}
	case r.Verdict != analyzer.Benign:
		if sentence = "nothing was seen to pile up, but the trace does not settle it"; len(r.Warnings) > 0 {
			sentence += " (see the notes)"
		}
	case r.Triage["cuda_managed"] == analyzer.Unwatched && !isHidden:
		verdict, sentence = "ok", "no leak in what was sampled"
	case isHidden:
		verdict, sentence = "ok", "nothing piles up but what is known already"
	default:
		verdict, sentence = "ok", "no leak"
	}
	if ended := abnormalEnds(r); len(ended) > 0 && ended[0].End == "oom-killed" {
		sentence = fmt.Sprintf("%s was killed for lack of memory; %s", nameOfProcess(ended[0]), sentence)
	}
	if missing := coverage(r); missing != "" {
		sentence = missing + "; " + sentence
	}
	return verdict, sentence
}

var limitWords = map[string]string{
	"memlock": "the memlock limit", "cgroup": "the cgroup's limit", "ram": "the machine's RAM", "gpu": "the GPU's memory", "bar1": "BAR1",
}

func amountOf(f analyzer.Finding) string {
	text, noun := units.Bytes(f.Bytes), kindOf(f.Kind).noun
	switch {
	case f.Sampled:
		noun = "step"
	case f.Rule == "failed-acquire", f.Rule == "failed-release" && len(f.OtherStack) == 0:
		noun = "call"
	case f.Unexplained != "" && f.Unexplained != "regions":
		noun = strings.TrimSuffix(strings.ReplaceAll(f.Unexplained, "-", " "), "s")
	}
	if f.Count > 0 && f.Bytes == 0 {
		text = units.Count(f.Count, noun)
	} else if f.Count > 0 {
		text += " in " + units.Count(f.Count, noun)
	}
	if f.Sampled {
		text += " (sampled)"
	}
	if len(f.Devices) > 0 {
		text += " on " + strings.Join(f.Devices, ", ")
	}
	if f.BytesPerSecond > 0 {
		if text += fmt.Sprintf(", +%s/s", units.Bytes(f.BytesPerSecond)); len(f.Processes) > 1 {
			text += " in all"
		}
	}
	return text
}

func limitOf(f analyzer.Finding) string {
	limit := fmt.Sprintf("%s (%s)", limitWords[f.Limit], units.Bytes(f.LimitValue))
	switch f.Limit {
	case "":
		return ""
	case "regions":
		limit = "the adapter's limit of " + units.Count(f.LimitValue, "region")
	}
	if f.SecondsToLimit < 1 {
		return fmt.Sprintf("; %s has been reached", limit)
	}
	return fmt.Sprintf("; %s is reached in about %s", limit, seconds(f.SecondsToLimit))
}

func linksOf(f analyzer.Finding, r *analyzer.Report) string {
	var parts []string
	for _, i := range f.Linked {
		parts = append(parts, headline(r.Findings[i])+at(r.Findings[i]))
	}
	if len(parts) == 0 {
		return ""
	}
	return "Linked, as it has the same cause: " + strings.Join(parts, "; ") + "."
}

// callersOf gives each caller's share of a finding that has several.
func callersOf(f analyzer.Finding) (lines []string) {
	const mostCallers = 6
	type share struct {
		text  string
		share float64
	}
	var shares []share
	for _, c := range f.Callers {
		text := pathOf(c, f.Sampled)
		if i := slices.IndexFunc(shares, func(s share) bool { return s.text == text }); i >= 0 {
			shares[i].share += c.Share
		} else {
			shares = append(shares, share{text, c.Share})
		}
	}
	if len(shares) < 2 {
		return nil
	}
	slices.SortStableFunc(shares, func(a, b share) int { return int(1e4 * (b.share - a.share)) })
	rest := 1.0
	for _, s := range shares[:min(len(shares), mostCallers)] {
		lines, rest = append(lines, fmt.Sprintf("%3.0f%%  %s", 100*s.share, s.text)), rest-s.share
	}
	if more := len(shares) - mostCallers; more > 0 {
		lines = append(lines, fmt.Sprintf("%3.0f%%  %s", 100*max(rest, 0), units.Count(more, "other")))
	}
	return lines
}

// pathOf is a caller in one line: the library call that led to the site, and the user's code.
// The callers of a sampled finding can have different sites.
func pathOf(c analyzer.Caller, withSite bool) string {
	var parts []string
	picks := []int{c.OwnFrame - 1, c.OwnFrame}
	if c.OwnFrame == c.SiteFrame || c.OwnFrame < 0 {
		picks = []int{c.SiteFrame + 1, c.SiteFrame + 2, c.SiteFrame + 3}
	}
	if withSite {
		picks = append([]int{c.SiteFrame}, picks...)
	}
	for _, i := range slices.Compact(picks) {
		if i < max(c.SiteFrame, 0) || i >= len(c.Stack) || i > c.OwnFrame && c.OwnFrame >= 0 && c.Stack[i].Library != "" {
			continue
		}
		// Only the user's lines tell callers apart usefully.
		if frame := c.Stack[i]; frame.Library == "" && frame.Line > 0 && i != c.SiteFrame {
			parts = append(parts, fmt.Sprintf("%s:%d", frame.Function, frame.Line))
		} else {
			parts = append(parts, cmp.Or(frame.Function, frame.Module))
		}
	}
	return cmp.Or(strings.Join(parts, " <- "), "(no caller)")
}

// whoOf names a finding's ranks, or else its processes.
func whoOf(f analyzer.Finding, r *analyzer.Report) string {
	first := r.Processes[f.Processes[0]]
	if len(f.Ranks) == 0 {
		who := fmt.Sprintf("%s (pid %d)", first.Command, first.PID)
		if others := len(f.Processes) - 1; others > 0 {
			who += fmt.Sprintf(" and %d more", others)
		}
		return who
	}
	ranks := map[int]bool{}
	for _, process := range r.Processes {
		if process.Rank != nil && process.Job == first.Job {
			ranks[*process.Rank] = true
		}
	}
	label := "ranks"
	if len(f.Ranks) == 1 {
		label = "rank"
	}
	who := fmt.Sprintf("%s %s (%d of %d)", label, spans(f.Ranks), len(f.Ranks), len(ranks))
	if len(r.Jobs) > 1 && first.Job != "" {
		who = fmt.Sprintf("job %s, %s", first.Job, who)
	}
	return who
}

// spans writes sorted numbers as "0-3,7".
func spans(numbers []int) string {
	var parts []string
	for start := 0; start < len(numbers); {
		if len(parts) == mostRankSpans {
			parts = append(parts, "...")
			break
		}
		end := start
		for end+1 < len(numbers) && numbers[end+1] == numbers[end]+1 {
			end++
		}
		part := fmt.Sprint(numbers[start])
		if end > start {
			part += fmt.Sprintf("-%d", numbers[end])
		}
		parts, start = append(parts, part), end+1
	}
	return strings.Join(parts, ",")
}
