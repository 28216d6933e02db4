package cli

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/mrtrace/mrtrace/internal/report"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// statusLine shows progress on standard error, once the work has taken a while.
type statusLine struct {
	inPlace bool          // it overwrites itself
	every   time.Duration // otherwise

	last    time.Duration
	isShown bool
}

func (s *statusLine) show(elapsed time.Duration, text string) {
	const patience, refresh = time.Second, 200 * time.Millisecond
	switch {
	case s.inPlace && elapsed >= patience && elapsed-s.last >= refresh:
		s.last, s.isShown = elapsed, true
		fmt.Fprintf(stderr, "\r\x1b[Kmrtrace: %s\r", report.Printable(text))
	case !s.inPlace && elapsed-s.last >= s.every:
		s.last = elapsed
		say(text)
	}
}

func (s *statusLine) clear() {
	if s.isShown {
		s.isShown = false
		fmt.Fprint(stderr, "\r\x1b[K")
	}
}

var unsafeInName = regexp.MustCompile(`[^\w./=:,@+-]`)

// quoted is some words as a shell takes them.
func quoted(words ...string) string {
	var all []string
	for _, word := range words {
		if word = report.Printable(word); word == "" || unsafeInName.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		all = append(all, word)
	}
	return strings.Join(all, " ")
}
