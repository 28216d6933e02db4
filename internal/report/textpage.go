package report

import (
	"strings"
	"unicode/utf8"
)

const (
	textWidth = 100
	margin    = "  "
	indent    = "      " // as wide as a paragraph's label and a space
)

// textPage lays lines out. Each text that it is given is made clean, and has no attributes yet.
type textPage struct {
	Style
	lines []string
}

// span is a part of a line.
type span struct{ attribute, text string }

func width(text string) int { return utf8.RuneCountInString(text) }

func pad(text string, to int) string { return text + strings.Repeat(" ", max(to-width(text), 0)) }

func (p *textPage) spans(spans ...span) {
	var line strings.Builder
	for _, s := range spans {
		line.WriteString(p.paint(s.attribute, p.Clean(s.text)))
	}
	p.lines = append(p.lines, strings.TrimRight(line.String(), " "))
}

// gap leaves one empty line.
func (p *textPage) gap() {
	if len(p.lines) > 0 && p.lines[len(p.lines)-1] != "" {
		p.lines = append(p.lines, "")
	}
}

// wrap breaks a text into lines, the first after a label and the others after hanging.
// A word that is too long for a line stays whole. An empty text gives no line.
func (p *textPage) wrap(label span, hanging, text string) {
	var words []string
	used := width(label.text)
	for word := range strings.FieldsSeq(p.Clean(text)) {
		if len(words) > 0 && used+width(word) > textWidth {
			p.spans(label, span{plain, strings.Join(words, " ")})
			label, words, used = span{plain, hanging}, nil, width(hanging)
		}
		words = append(words, word)
		used += width(word) + 1
	}
	if len(words) > 0 {
		p.spans(label, span{plain, strings.Join(words, " ")})
	}
}

func (p *textPage) text(text string) { p.wrap(span{plain, margin}, margin, text) }

func (p *textPage) paragraphs(paragraphs []paragraph) {
	for _, each := range paragraphs {
		p.wrap(span{plain, pad(each.Label, len(indent))}, indent, each.Text)
	}
}

// stack lines the frames up. A fold sticks out, and does not widen its column. Names are whole only if full.
func (p *textPage) stack(rows []stackRow, siteMark string, isFull bool) {
	const mostName, mostPlace = 56, 35
	nameWidth := 0
	for _, row := range rows {
		if row.Folded == nil {
			nameWidth = max(nameWidth, min(width(p.Clean(row.Name)), mostName))
		}
	}
	for _, row := range rows {
		name, place := elide(row.Name, mostName), elide(row.Place, mostPlace)
		if isFull {
			name, place = row.FullName, row.Place
		}
		switch line := pad(name, nameWidth) + "   " + place; {
		case row.Folded != nil:
			p.spans(span{faint, indent + elide(row.Name, textWidth-len(indent))})
		case row.IsSite:
			p.spans(span{bold, "    " + siteMark + " " + line})
		default:
			p.spans(span{plain, indent + line})
		}
	}
}
