package report

import (
	"slices"
	"strings"
	"unicode"
)

// Style is what a terminal can show. The zero value is UTF-8 without colour.
type Style struct {
	Colour bool
	ASCII  bool
}

// The attributes of text, as ECMA-48 numbers them.
const (
	plain  = ""
	bold   = "1"
	faint  = "2"
	red    = "1;31"
	green  = "1;32"
	yellow = "1;33"
)

// attributeOf has the colour of each verdict and trend, in lower case.
var attributeOf = map[string]string{
	"leak": red, "hazard": red, "grows": red, "undecided": yellow, "unclear": yellow, "ok": green, "benign": green,
}

func (s Style) paint(attribute, text string) string {
	if !s.Colour || attribute == plain || text == "" {
		return text
	}
	return "\x1b[" + attribute + "m" + text + "\x1b[m"
}

var inASCII = strings.NewReplacer("±", "+/-", "µ", "u")

// Clean makes a text [Printable] in the style.
func (s Style) Clean(text string) string {
	text = Printable(text)
	if !s.ASCII {
		return text
	}
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return '?'
		}
		return r
	}, inASCII.Replace(text))
}

const sparklineWidth = 10

// sparkline draws the highest level in each part of a curve, on a scale from 0. It is empty if there is no curve.
func (s Style) sparkline(levels []int64) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	if s.ASCII {
		bars = []rune("_.-:=+*#")
	}
	if len(levels) < sparklineWidth || slices.Max(levels) <= 0 {
		return ""
	}
	top := float64(slices.Max(levels))
	var line []rune
	for part := range sparklineWidth {
		level := slices.Max(levels[len(levels)*part/sparklineWidth : len(levels)*(part+1)/sparklineWidth])
		line = append(line, bars[int(float64(max(level, 0))/top*float64(len(bars)-1)+0.5)])
	}
	return string(line)
}
