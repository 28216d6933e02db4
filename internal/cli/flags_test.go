package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestFlagValues(t *testing.T) {
	const refused = "refused"
	for _, c := range []struct {
		flag       pflag.Value
		text, want string
	}{
		{new(offset), "90", "1m30s"},
		{new(offset), "1.5m", "1m30s"},
		{new(offset), "-1s", refused},
		{new(offset), "soon", refused},
		{&size{least: 4 << 10, most: mib}, "4k", "4KiB"},
		{&size{least: 4 << 10, most: mib}, "1M", "1MiB"},
		{&size{least: 4 << 10, most: mib}, "4095", refused},
		{&size{least: 4 << 10, most: mib}, "1025K", refused},
		{&size{}, "2T", "2TiB"},
		{&choice{allowed: []string{"text"}}, "Text", refused},
	} {
		got := refused
		if err := c.flag.Set(c.text); err == nil {
			got = c.flag.String()
		}
		wantSame(t, c.flag.Type()+" "+c.text, got, c.want)
	}
}

func TestQuoted(t *testing.T) {
	got := quoted("mpirun", "--host=a,b", "", "a b", "it's", "$HOME", "a\nb")
	wantSame(t, "the command", got, `mpirun --host=a,b '' 'a b' 'it'\''s' '$HOME' 'a?b'`)
}

func TestChoicesAreCompleted(t *testing.T) {
	words, _ := invoke(t, 0, "__complete", "pprof", "--at", "")
	wantSame(t, "the words", strings.Fields(words), []string{"peak", "end", ":4"})
}
