package jobenv

import (
	"strconv"
	"strings"
)

// isSameFluxJob compares two spellings of an id.
func isSameFluxJob(a, b string) bool {
	first, isID := parseFluxID(a)
	second, isOtherID := parseFluxID(b)
	return isID && isOtherID && first == second
}

// parseFluxID reads the forms of Flux's RFC 19, but for words and emoji: ƒ or f and base 58, dotted hexadecimal,
// hexadecimal and decimal.
func parseFluxID(text string) (id uint64, isID bool) {
	base := 10
	switch {
	case strings.Contains(text, "."):
		text = strings.ReplaceAll(strings.TrimPrefix(text, "job."), ".", "")
		base = 16
	case strings.HasPrefix(text, "0x"):
		text = text[len("0x"):]
		base = 16
	case strings.HasPrefix(text, "f"):
		return parseBase58(text[len("f"):])
	case strings.HasPrefix(text, "ƒ"):
		return parseBase58(text[len("ƒ"):])
	}
	id, err := strconv.ParseUint(text, base, 64)
	return id, err == nil
}

func parseBase58(text string) (number uint64, isNumber bool) {
	const digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
	for _, letter := range text {
		digit := strings.IndexRune(digits, letter)
		if digit < 0 {
			return 0, false
		}
		number = number*uint64(len(digits)) + uint64(digit)
	}
	return number, text != ""
}
