package cli

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/mrtrace/mrtrace/internal/report"
)

// eraseLine also returns the cursor to the line's start.
const eraseLine = "\r\x1b[K"

// statusDelay is how long work goes on before its progress is shown.
const statusDelay = time.Second

// isTerminal reports whether a file takes escape sequences.
func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// statusLine shows progress on standard error, once the work has taken a while.
type statusLine struct {
	inPlace bool          // it overwrites itself
	every   time.Duration // between its lines, if it does not

	lastShown time.Duration
	isShown   bool
}

// show can be called at any rate, and drops what comes too soon.
func (s *statusLine) show(elapsed time.Duration, text string) {
	const refresh = 200 * time.Millisecond
	sinceLast := elapsed - s.lastShown
	switch {
	case s.inPlace && elapsed >= statusDelay && sinceLast >= refresh:
		s.lastShown = elapsed
		s.isShown = true
		fmt.Fprintf(stderr, "%smrtrace: %s\r", eraseLine, report.Printable(text))
	case !s.inPlace && sinceLast >= s.every:
		s.lastShown = elapsed
		say(text)
	}
}

// clear makes way for other output.
func (s *statusLine) clear() {
	if s.isShown {
		s.isShown = false
		fmt.Fprint(stderr, eraseLine)
	}
}
