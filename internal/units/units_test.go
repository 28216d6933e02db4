package units

import (
	"testing"
	"time"
)

func TestWriting(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Bytes(0), "0 B"},
		{Bytes(1 << 20), "1 MiB"},
		{Bytes(10093173145), "9.4 GiB"},
		{Bytes(-512 << 10), "-512 KiB"},
		{Bytes(1<<63 - 1), "8 EiB"},
		{Estimate(1<<20, 0), "1 MiB"},
		{Estimate(1<<20, 1), "1 MiB ± 1%"},
		{Estimate(1<<20, 1<<18), "1 MiB ± 25%"},
		{Number(9612), "9,612"},
		{Number(-123), "-123"},
		{Count(1, "region"), "1 region"},
		{Count(2, "process"), "2 processes"},
		{Duration(1500 * time.Microsecond), "1.5 ms"},
		{Duration(90 * time.Second), "90 s"},
		{Duration(14 * time.Minute), "14 min"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestParseBytes(t *testing.T) {
	const refused = -1
	for text, want := range map[string]int64{
		"4096": 4096, "64k": 64 << 10, "32MiB": 32 << 20, "1 GB": 1 << 30,
		"": refused, "M": refused, "-1": refused, "9999999T0": refused, "99999999T": refused,
	} {
		got, err := ParseBytes(text)
		if err != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%q is %d, want %d", text, got, want)
		}
	}
}
