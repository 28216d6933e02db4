package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/report"
)

func topCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "top [flags] (-p PID... | --job ID | --name REGEX | --cgroup PATH | --all)",
		Short: "Watch memory by rank and by site, live",
		Long: `Attach, and show each rank and site with its rate of growth, and findings as they appear. ` +
			`q or Ctrl-C stops.
If the output is not a terminal, it is plain lines. A trace is kept only with -o.`,
	}
	a := addAttachFlags(command, os.DevNull)
	interval := offset(time.Second)
	command.Flags().Var(&interval, "interval", "the least time between two views")
	command.RunE = action(exitError, func([]string) error {
		s := &screen{flags: a.captureFlags, interval: time.Duration(interval), isTerminal: isTerminal(os.Stdout)}
		return a.attach(attachView{open: s.open, update: s.update, close: s.close})
	})
	return command
}

// What a terminal understands.
const (
	enterScreen   = "\x1b[?1049h\x1b[?25l\x1b[?7l" // a screen of its own, with no cursor and no wrapping
	leaveScreen   = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome    = "\x1b[H"
	eraseLineRest = "\x1b[K"
	eraseBelow    = "\x1b[J"
	boldText      = "\x1b[1m"
	normalText    = "\x1b[m"
	quitKeys      = "qQ\x03" // in raw mode, Ctrl-C is only a byte
)

// screen is where top's views go. Its update runs beside its open and close.
type screen struct {
	flags      *captureFlags
	interval   time.Duration
	isTerminal bool

	// Only update uses these.
	live report.Live
	next time.Duration

	mu       sync.Mutex
	isOpen   bool
	stop     context.CancelFunc
	keyboard *term.State // to restore; nil if standard input is no terminal
}

func (s *screen) open(stop context.CancelFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isOpen = true
	s.stop = stop
	if !s.isTerminal {
		return
	}
	fmt.Print(enterScreen + cursorHome + "attaching ...")
	s.keyboard, _ = term.MakeRaw(int(os.Stdin.Fd()))
	if s.keyboard != nil {
		go func() {
			waitForQuitKey()
			stop()
		}()
	}
}

// waitForQuitKey also returns when standard input ends.
func waitForQuitKey() {
	key := make([]byte, 1)
	for {
		_, err := os.Stdin.Read(key)
		if err != nil || strings.ContainsAny(string(key), quitKeys) {
			return
		}
	}
}

func (s *screen) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isOpen && s.isTerminal {
		fmt.Print(leaveScreen)
	}
	s.isOpen = false
	if s.keyboard != nil {
		_ = term.Restore(int(os.Stdin.Fd()), s.keyboard)
	}
}

// update is never called twice at once.
func (s *screen) update(progress record.Progress) {
	s.mu.Lock()
	isOpen := s.isOpen
	s.mu.Unlock()
	if !isOpen || progress.Time < s.next {
		return
	}
	s.next = progress.Time + s.interval*3/4 // updates come about once a second
	options := s.flags.analysis
	options.InUseAt = analyzer.AtEnd
	r := reportSoFar(progress, options)
	if r == nil {
		return
	}
	if s.isTerminal {
		s.draw(r, progress.Time)
	} else {
		s.print(r, progress.Time)
	}
}

// print does without the lock, so that a reader that stalls can't keep top from ending.
func (s *screen) print(r *analyzer.Report, at time.Duration) {
	const maxLines = 1000
	lines := s.live.View(r, at, maxLines)
	if _, err := fmt.Print(strings.Join(lines, "\n") + "\n\n"); err != nil {
		s.stop()
	}
}

func (s *screen) draw(r *analyzer.Report, at time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isOpen {
		return
	}
	width, height := terminalSize()
	lines := s.live.View(r, at, height)
	for i, line := range lines {
		if runes := []rune(line); len(runes) >= width {
			lines[i] = string(runes[:width-1])
		}
		if isHeading := i == 0 || lines[i-1] == ""; isHeading {
			lines[i] = boldText + lines[i] + normalText
		}
	}
	fmt.Print(cursorHome + strings.Join(lines, eraseLineRest+"\r\n") + eraseBelow)
}

func terminalSize() (width, height int) {
	const (
		defaultWidth  = 80
		defaultHeight = 24
	)
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 {
		return defaultWidth, defaultHeight
	}
	return width, height
}
