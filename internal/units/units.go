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
	value, unit := float64(n), 0
	for math.Abs(value) >= 1023.5 {
		value /= 1024
		unit++
	}
	if unit == 0 {
		return fmt.Sprintf("%d B", n)
	}
	return fmt.Sprintf("%s %ciB", short(value), "KMGTPE"[unit-1])
}

func short(value float64) string {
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

// Count writes a number with its noun, such as "1 region" or "3 processes".
func Count[N int | int64](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return Number(int64(n)) + " " + noun
}

// Duration writes a time span to two or three figures.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return short(d.Seconds()*1000) + " ms"
	case d < 2*time.Minute:
		return short(d.Seconds()) + " s"
	case d < 2*time.Hour:
		return short(d.Minutes()) + " min"
	}
	return short(d.Hours()) + " h"
}

// ParseBytes reads a size such as "4096", "64K", "32MiB" or "1 GB". All units are powers of 1024.
func ParseBytes(text string) (int64, error) {
	digits := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text)), "B"), "I")
	shift := 0
	if len(digits) > 0 {
		if unit := strings.IndexByte("KMGT", digits[len(digits)-1]); unit >= 0 {
			digits, shift = digits[:len(digits)-1], 10*(unit+1)
		}
	}
	n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 64)
	if err != nil || n < 0 || n > math.MaxInt64>>shift {
		return 0, fmt.Errorf("%q is not a size such as 512K, 32M or 1G", text)
	}
	return n << shift, nil
}
