package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// TextOptions say how the text report is written. The zero value is the default.
type TextOptions struct {
	Style
	// Full unfolds the frames and the totals.
	Full bool
	// WithoutWarnings is for a reader who gets them on standard error, in the same place.
	WithoutWarnings bool
}

// screenHeight leaves a screen of 30 lines room for the commands that follow a verdict.
const screenHeight = 27

// textLayout is a way to write the report.
type textLayout struct {
	detail
	causes  int  // how many are shown in full
	isBrief bool // of the evidence of a leak, only the start is shown
	isTerse bool // it has no empty lines
}

var (
	fullLayout = textLayout{detail: detail{folding{isNone: true}, 20}, causes: 50}
	// screenLayouts are tried in order, until the first cause and all that follows the causes fit a screen.
	screenLayouts = []textLayout{
		{detail: detail{folding{callers: 3, inside: 8}, 4}, causes: 4},
		{detail: detail{folding{callers: 2, inside: 6}, 3}, causes: 4},
		{detail: detail{folding{callers: 1, inside: 5}, 2}, causes: 4},
		{detail: detail{folding{callers: 1, inside: 5}, 2}, causes: 4, isBrief: true},
		{detail: detail{folding{callers: 1, inside: 4}, 2}, causes: 4, isBrief: true, isTerse: true},
		{detail: detail{folding{inside: 2}, 0}, causes: 4, isBrief: true, isTerse: true},
	}
)

// Write writes the report for people, starting with the answer. It makes one call of w.Write.
// It has sparklines only if the report was made with [analyzer.Options.Curves].
func (o TextOptions) Write(w io.Writer, r *analyzer.Report) error {
	t := textReport{TextOptions: o, report: r, causes: causesOf(r, shownFindings(r))}
	t.kinds, t.otherKinds = kindTable(r)
	chosen := fullLayout
	if !o.Full {
		for _, chosen = range screenLayouts {
			if len(t.lay(chosen, min(len(t.causes), 1))) <= screenHeight {
				break
			}
		}
	}
	// No warning gives way to the screen's height.
	p := &textPage{Style: o.Style, lines: t.lay(chosen, len(t.causes))}
	if !o.WithoutWarnings {
		p.paragraphs(warningNotes(r))
	}
	_, err := io.WriteString(w, strings.Join(p.lines, "\n")+"\n")
	return err
}

type textReport struct {
	TextOptions
	report     *analyzer.Report
	causes     []cause
	kinds      []kindRow
	otherKinds string
}

// lay returns the lines of the report, with so many of its causes.
func (t *textReport) lay(l textLayout, causes int) []string {
	p := &textPage{Style: t.Style}
	r := t.report
	if len(concerns(r)) == 0 {
		verdict, sentence := Answer(r)
		p.wrap(span{attributeOf[strings.ToLower(verdict)], verdict + "  "}, margin, sentence)
	}
	var minor []cause
	for i, c := range t.causes[:causes] {
		// Beside a leak, a doubt gets a line.
		isMinor := c.lead.Verdict != t.causes[0].lead.Verdict && !c.lead.Verdict.AtLeast(analyzer.Hazard)
		if i >= l.causes || isMinor && !t.Full {
			minor = append(minor, c)
			continue
		}
		p.gap()
		t.finding(p, viewFinding(c, r, l.detail), l, i == 0)
	}
	p.gap()
	t.minorCauses(p, minor)
	p.gap()
	t.table(p)
	t.closing(p, l)
	return p.lines
}

func (t *textReport) finding(p *textPage, f findingView, l textLayout, isFirst bool) {
	gap := func() {
		if !l.isTerse {
			p.gap()
		}
	}
	t.heading(p, f)
	if before, after := caveats(t.report); isFirst && f.Verdict != analyzer.Benign && len(before)+len(after) > 0 {
		p.wrap(span{yellow, margin + "But: "}, margin, strings.Join(slices.Concat(before, after), "; ")+".")
	}
	gap()
	p.text(f.Amount)
	hasRoom := width(p.Clean(f.Amount))+2*len(margin)+sparklineWidth <= textWidth
	if line := p.sparkline(f.Curve.Bytes); hasRoom && line != "" {
		p.lines[len(p.lines)-1] += margin + line
	}
	evidence := f.Evidence
	if l.isBrief && f.Verdict == analyzer.Leak && f.Rule == analyzer.RuleGrowth && !f.Unconfirmed && f.Cache == "" {
		sentences, _ := firstOf(strings.SplitAfter(evidence, ". "), 2)
		evidence = strings.Join(sentences, "")
	}
	p.text(strings.Join([]string{f.Limit, f.Where, evidence}, " "))
	for _, linked := range f.Linked {
		p.text(linked)
	}
	if f.StackCut != "" {
		p.text("The stack is cut short: " + f.StackCut + ".")
	}
	gap()
	mark := ">"
	if f.Unconfirmed {
		mark = "?"
	}
	p.stack(f.Rows, mark, t.Full)
	if len(f.Shares) > 0 {
		gap()
	}
	for _, share := range f.Shares {
		p.spans(span{plain, margin + margin + elide(share, textWidth-2*len(margin))})
	}
	if len(f.OtherRows) > 0 {
		p.text(f.OtherParty)
		p.stack(f.OtherRows, ">", t.Full)
	}
	gap()
	label := "Fix: "
	if f.Unconfirmed || !f.Verdict.AtLeast(analyzer.Hazard) || f.SuspectsLibrary {
		label = ""
	}
	p.wrap(span{bold, margin + label}, margin, f.Advice)
	if f.ConfirmWith != "" { // never wrapped, so that it can be copied
		p.spans(span{bold, margin + "To settle it: "}, span{plain, f.ConfirmWith})
	}
}

// heading has the verdict, the site and the ranks on one line. The function's name and the words give way to those.
func (t *textReport) heading(p *textPage, f findingView) {
	verdict := strings.ToUpper(string(f.Verdict))
	if f.Verdict == analyzer.Benign {
		verdict = "note"
	}
	who := elide(p.Clean(f.Who), textWidth/3)
	room := textWidth - len(verdict) - 2*len(margin) - width(who)
	name := siteOf(f.Finding)
	site, _ := frameAt(f.Stack, f.SiteFrame)
	first, second := f.Title, ""
	switch short := titleAt(f.Finding, framePlace(site)); {
	case width(p.Clean(first)) <= room:
	case name != "" && !f.Unconfirmed && width(p.Clean(name)) < room:
		first, second = name+":", strings.TrimPrefix(strings.TrimPrefix(f.Title, name), ":")
	case site.Line > 0 && width(p.Clean(short)) <= room:
		first = short
	case name != "" && !f.Unconfirmed:
		first, second = name+":", headline(f.Finding)
	default:
		first, second = headline(f.Finding), strings.TrimLeft(strings.TrimPrefix(f.Title, headline(f.Finding)), "; ")
	}
	first = pad(elide(p.Clean(first), room), room)
	p.spans(span{attributeOf[string(f.Verdict)], verdict}, span{bold, margin + first}, span{plain, margin + who})
	p.wrap(span{plain, pad("", len(verdict)+len(margin))}, indent, second)
}

func (t *textReport) minorCauses(p *textPage, causes []cause) {
	const mostListed = 5
	shown, more := firstOf(causes, mostListed)
	for _, c := range shown {
		f := c.lead
		text := fmt.Sprintf("%s (%s; %s)%s", title(f), describeAmount(f), describeWho(f, t.report), confirmClause(f))
		p.wrap(span{attributeOf[string(f.Verdict)], margin + string(f.Verdict) + ": "}, indent, text)
	}
	if more > 0 {
		p.text(fmt.Sprintf("... and %s; --format json lists them all.", units.Count(more, "smaller finding")))
	}
}

func (t *textReport) table(p *textPage) {
	const mostHeading = "most in a process"
	titleWidth := len("Memory")
	for _, row := range t.kinds {
		titleWidth = max(titleWidth, width(row.title))
	}
	if len(t.kinds) > 0 {
		p.spans(span{faint, margin + pad("Memory", titleWidth) + margin + mostHeading})
	}
	for _, row := range t.kinds {
		cells := fmt.Sprintf("%s%s%s%*s   ", margin, pad(row.title, titleWidth), margin, len(mostHeading), row.most)
		p.spans(span{plain, cells + pad(p.sparkline(row.levels), sparklineWidth) + "   "},
			span{attributeOf[string(row.trend)], row.words})
	}
	p.text(t.otherKinds)
}

// closing is what was traced, and what the report rests on.
func (t *textReport) closing(p *textPage, l textLayout) {
	r := t.report
	p.text("Traced " + extent(r) + ".")
	rest := slices.Concat(jobParagraphs(r), endParagraphs(r))
	if t.Full {
		rest = overview(r)
	}
	if rest = slices.Concat(rest, remarks(r)); len(rest) > 0 && !l.isTerse {
		p.gap()
	}
	p.paragraphs(rest)
}
