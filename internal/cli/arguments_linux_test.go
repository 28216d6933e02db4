package cli

import (
	"strings"
	"testing"
)

func TestJoinHeapFlag(t *testing.T) {
	for args, isJoined := range map[string]bool{
		"run --heap 5s -- app":         true,
		"run -o a.mrt --heap 5s app":   true,
		"attach -p 1 2 --heap 5s":      true,
		"run --heap app":               false,
		"run --heap":                   false,
		"run -- app --heap 5s":         false,
		"run app --heap 5s":            false,
		"attach --all --job --heap 5s": false,
	} {
		want := args
		if isJoined {
			want = strings.Replace(args, "--heap ", "--heap=", 1)
		}
		wantSame(t, args, strings.Join(joinHeapFlag(strings.Fields(args)), " "), want)
	}
}
