// Package report writes an analysis for people and for programs.
package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/mrtrace/mrtrace/analyzer"
)

// JSON writes the report for programs.
func JSON(w io.Writer, r *analyzer.Report) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		return err
	}
	_, err := w.Write(escapeUnprintable(encoded.Bytes()))
	return err
}

// escapeUnprintable takes what JSON allows in a string and a terminal acts on, such as U+009B.
func escapeUnprintable(text []byte) (escaped []byte) {
	for {
		i := bytes.IndexFunc(text, func(r rune) bool { return r > '~' && !unicode.IsPrint(r) })
		if i < 0 {
			return append(escaped, text...)
		}
		r, size := utf8.DecodeRune(text[i:])
		escaped, text = append(escaped, text[:i]...), text[i+size:]
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
}
