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

// JSON writes the report for programs. Names keep their exact text, with escapes for what is not printable.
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

// escapeUnprintable escapes what JSON allows in a string and a terminal acts on, such as U+009B.
func escapeUnprintable(text []byte) []byte {
	// The encoder has dealt with ASCII, but for DEL.
	needsEscape := func(r rune) bool { return r > '~' && !unicode.IsPrint(r) }
	var escaped []byte
	for {
		i := bytes.IndexFunc(text, needsEscape)
		if i < 0 {
			return append(escaped, text...)
		}
		escaped = append(escaped, text[:i]...)
		r, size := utf8.DecodeRune(text[i:])
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
		text = text[i+size:]
	}
}
