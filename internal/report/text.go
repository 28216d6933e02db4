package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

const (
	width         = 100
	indent        = "      "
	mostFindings  = 10
	mostWarnings  = 12
	mostRankSpans = 6
)

// Text writes the report for people, starting with the answer.
func Text(w io.Writer, r *analyzer.Report) error {
	p := &page{}
	verdict, sentence := Answer(r)
	p.paragraph(fmt.Sprintf("%-4s ", verdict), fmt.Sprintf("%s. Traced %s.", sentence, extent(r)))
	p.paragraphs(triage(r))
	p.paragraphs(kernelTotals(r))
	p.paragraphs(jobLines(r))
	found := suspects(r)
	for _, f := range found[:min(len(found), mostFindings)] {
		p.finding(f, r)
	}
	notes := footnotes(r)
	if more := len(found) - mostFindings; more > 0 {
		notes = slices.Insert(notes, 0, line{"", fmt.Sprintf("... and %s; --format json lists them all.", units.Count(more, "smaller finding"))})
	}
	if len(notes) > 0 && len(found) > 0 {
		p.line("")
	}
	p.paragraphs(notes)
	_, err := io.WriteString(w, p.String())
	return err
}

type page struct{ strings.Builder }

// Printable replaces what a terminal would act on. Names are the traced user's text.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

func (p *page) line(text string) { p.WriteString(strings.TrimRight(Printable(text), " ") + "\n") }

// paragraph wraps text beside a label.
func (p *page) paragraph(label, text string) {
	line := fmt.Sprintf("%-*s", len(indent)-1, label)
	for word := range strings.FieldsSeq(Printable(text)) {
		if len(line)+1+len(word) > width && len(line) > len(indent) {
			p.line(line)
			line = indent[1:]
		}
		line += " " + word
	}
	p.line(line)
}

func (p *page) paragraphs(lines []line) {
	for _, l := range lines {
		p.paragraph(l.Label, l.Text)
	}
}

func (p *page) finding(f analyzer.Finding, r *analyzer.Report) {
	title := fmt.Sprintf("%s  %s", strings.ToUpper(string(f.Verdict)), headline(f))
	who := whoOf(f, r)
	p.line("")
	p.line(fmt.Sprintf("%-*s  %s", max(width-len(who)-2, 0), title, who))
	p.paragraph("", amountOf(f)+limitOf(f))
	if spread := spreadOf(f, r); spread != "" {
		p.paragraph("", spread)
	}
	if f.StackCut != "" {
		p.paragraph("", "(the stack is cut short: "+f.StackCut+")")
	}
	p.stack(f.Stack, f.OwnFrame, f.SiteFrame)
	if callers := callersOf(f); len(callers) > 0 {
		p.paragraph("", "Each caller's share:")
		for _, caller := range callers {
			p.line(indent + caller)
		}
	}
	if len(f.OtherStack) > 0 {
		p.paragraph("", f.OtherParty)
		p.stack(f.OtherStack, f.OtherOwnFrame, -1)
	}
	for _, text := range []string{f.Evidence, linksOf(f, r), f.Advice} {
		if text != "" {
			p.paragraph("", text)
		}
	}
}
