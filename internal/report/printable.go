package report

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable replaces with "?" each character that a terminal would act on, line breaks too.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}

// Columns lines a table up, with its cells made [Printable]. No row may be longer than the first.
func Columns(rows [][]string) []string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, text := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	var lines []string
	for _, row := range rows {
		var line strings.Builder
		for i, text := range row {
			fmt.Fprintf(&line, "%-*s  ", widths[i], Printable(text))
		}
		lines = append(lines, strings.TrimRight(line.String(), " "))
	}
	return lines
}
