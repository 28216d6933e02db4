package report

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

const (
	textWidth       = 100
	indent          = "      " // as wide as a label and a space
	maxTextFindings = 10
)

// Text writes the report for people, starting with the answer. It makes one call of w.Write.
func Text(w io.Writer, r *analyzer.Report) error {
	page := &textPage{}
	verdict, sentence := Answer(r)
	page.wrap(fmt.Sprintf("%-4s ", verdict), fmt.Sprintf("%s. Traced %s.", sentence, extent(r)))
	page.paragraphs(overview(r))

	shown, more := firstOf(shownFindings(r), maxTextFindings)
	for _, f := range shown {
		page.finding(viewFinding(f, r))
	}

	var closing []paragraph
	if more > 0 {
		text := fmt.Sprintf("... and %s; --format json lists them all.", units.Count(more, "smaller finding"))
		closing = append(closing, paragraph{Text: text})
	}
	closing = append(closing, notes(r)...)
	if len(closing) > 0 && len(shown) > 0 {
		page.line("")
	}
	page.paragraphs(closing)

	_, err := io.WriteString(w, page.text.String())
	return err
}

// textPage lays the text report out. All that it is given is made [Printable].
type textPage struct{ text strings.Builder }

func (p *textPage) line(text string) {
	p.text.WriteString(strings.TrimRight(Printable(text), " "))
	p.text.WriteByte('\n')
}

// wrap breaks text into lines beside a label. A word that is too long for a line stays whole.
func (p *textPage) wrap(label, text string) {
	const margin = len(indent) - 1 // as each word brings a space
	line := fmt.Sprintf("%-*s", margin, label)
	for word := range strings.FieldsSeq(Printable(text)) {
		fits := utf8.RuneCountInString(line+" "+word) <= textWidth
		hasWords := len(line) > len(indent)
		if !fits && hasWords {
			p.line(line)
			line = indent[:margin]
		}
		line += " " + word
	}
	p.line(line)
}

func (p *textPage) paragraphs(paragraphs []paragraph) {
	for _, each := range paragraphs {
		p.wrap(each.Label, each.Text)
	}
}

// detail wraps text under a finding's title, unless it is empty.
func (p *textPage) detail(text string) {
	if text != "" {
		p.wrap("", text)
	}
}

func (p *textPage) finding(f findingView) {
	const gap = "  "
	title := strings.ToUpper(string(f.Verdict)) + gap + f.Headline
	titleWidth := max(textWidth-len(gap)-len(f.Who), 0)
	p.line("")
	p.line(fmt.Sprintf("%-*s", titleWidth, title) + gap + f.Who)
	p.detail(f.Amount)
	p.detail(f.Where)
	if f.StackCut != "" {
		p.detail("(the stack is cut short: " + f.StackCut + ")")
	}
	p.stack(f.Rows)
	if len(f.Shares) > 0 {
		p.detail("Each caller's share:")
		for _, share := range f.Shares {
			p.line(indent + share)
		}
	}
	if len(f.OtherRows) > 0 {
		p.detail(f.OtherParty)
		p.stack(f.OtherRows)
	}
	p.detail(f.Evidence)
	p.detail(f.Links)
	p.detail(f.Advice)
	if f.ConfirmWith != "" {
		p.line(indent + "To settle it: " + f.ConfirmWith) // never wrapped, so that it can be copied
	}
}

// stack lines the frames up. A fold or a very long name sticks out, and does not widen its column.
func (p *textPage) stack(rows []stackRow) {
	var nameWidth, placeWidth int
	for _, row := range rows {
		if !row.isFolded {
			nameWidth = max(nameWidth, min(len(row.Name), textWidth/2))
			placeWidth = max(placeWidth, len(row.Place))
		}
	}
	for _, row := range rows {
		p.line(fmt.Sprintf("%s%-*s   %-*s   %s", indent, nameWidth, row.Name, placeWidth, row.Place, row.Mark))
	}
}
