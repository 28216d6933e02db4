// Package units writes and reads sizes, counts and times for people.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Bytes writes a size such as "9.4 GiB".
func Bytes(n int64) string {
	const prefixes = "KMGTPE"
	const roundsToNextUnit = 1023.5
	value := float64(n)
	power := 0
	for math.Abs(value) >= roundsToNextUnit {
		value /= 1024
		power++
	}
	if power == 0 {
		return fmt.Sprintf("%d B", n)
	}
	return fmt.Sprintf("%s %ciB", rounded(value), prefixes[power-1])
}

// Estimate writes a size with its margin of error, such as "6.1 MiB ± 8%". The margin is rounded up.
// If it is 0, there is only the size.
func Estimate(bytes, margin int64) string {
	if margin <= 0 || bytes <= 0 {
		return Bytes(bytes)
	}
	return fmt.Sprintf("%s ± %.0f%%", Bytes(bytes), math.Ceil(100*float64(margin)/float64(bytes)))
}

// rounded writes a number with one decimal below 100, unless that is 0, and with none from there on.
func rounded(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
}

// Number writes an integer such as "9,612".
func Number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Count writes a number with its noun, such as "1 region" or "3 processes". The noun's plural must be regular.
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun = plural(noun)
	}
	return Number(int64(n)) + " " + noun
}

func plural(noun string) string {
	if strings.HasSuffix(noun, "s") {
		return noun + "es"
	}
	return noun + "s"
}

// Duration writes a time span to two or three figures, such as "1.5 ms" or "14 min".
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return rounded(d.Seconds()*1000) + " ms"
	case d < 2*time.Minute:
		return rounded(d.Seconds()) + " s"
	case d < 2*time.Hour:
		return rounded(d.Minutes()) + " min"
	}
	return rounded(d.Hours()) + " h"
}

// ParseBytes reads a size such as "4096", "64K", "32MiB" or "1 GB". All units are powers of 1024.
// The number must be whole and not negative. An error is written for the user who gave the text.
func ParseBytes(text string) (int64, error) {
	digits, unit := cutUnit(strings.ToUpper(strings.TrimSpace(text)))
	n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
	if err != nil || n < 0 || n > math.MaxInt64/unit {
		return 0, fmt.Errorf("%q is not a size such as 512K, 32M or 1G", text)
	}
	return n * unit, nil
}

// cutUnit splits a size in capitals into its number and the bytes in its unit.
func cutUnit(size string) (digits string, unit int64) {
	size = strings.TrimSuffix(size, "B")
	size = strings.TrimSuffix(size, "I")
	for i, prefix := range []string{"K", "M", "G", "T"} {
		if digits, found := strings.CutSuffix(size, prefix); found {
			return digits, 1 << (10 * (i + 1))
		}
	}
	return size, 1
}
