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
		Long: `Attach, and show each rank and site with its rate of growth, and findings as they appear. q or Ctrl-C stops.
If the output is not a terminal, it is plain lines. A trace is kept only with -o.`,
	}
	a, interval := addAttachFlags(command, os.DevNull), offset(time.Second)
	command.Flags().Var(&interval, "interval", "the least time between two views")
	command.RunE = action(exitError, func([]string) error {
		s := &screen{flags: a.captureFlags, interval: time.Duration(interval), isTerminal: isTerminal(os.Stdout)}
		return a.attach(s.update, s.open, s.close)
	})
	return command
}

// screen is where top's views go.
type screen struct {
	flags      *captureFlags
	interval   time.Duration
	isTerminal bool
	live       report.Live

	mu       sync.Mutex
	isOpen   bool
	stop     context.CancelFunc
	next     time.Duration
	keyboard *term.State
}

func (s *screen) open(stop context.CancelFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isOpen, s.stop = true, stop; !s.isTerminal {
		return
	}
	fmt.Print("\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[Hattaching ...") // a screen of its own, with no cursor and no wrapping
	if s.keyboard, _ = term.MakeRaw(int(os.Stdin.Fd())); s.keyboard == nil {
		return
	}
	go func() {
		const interrupt = "\x03"
		for key := make([]byte, 1); ; {
			if _, err := os.Stdin.Read(key); err != nil || strings.ContainsAny(string(key), "qQ"+interrupt) {
				stop()
				return
			}
		}
	}()
}

func (s *screen) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isOpen && s.isTerminal {
		fmt.Print("\x1b[?7h\x1b[?25h\x1b[?1049l")
	}
	if s.isOpen = false; s.keyboard != nil {
		_ = term.Restore(int(os.Stdin.Fd()), s.keyboard)
	}
}

// update is never called twice at once.
func (s *screen) update(progress record.Progress) {
	s.mu.Lock()
	isDue := s.isOpen && progress.Time >= s.next
	s.mu.Unlock()
	if !isDue {
		return
	}
	s.next = progress.Time + s.interval*3/4 // updates come about once a second
	options := s.flags.analysis
	options.InUseAt = analyzer.AtEnd
	r := reportSoFar(progress, options)
	if r != nil && s.isTerminal {
		s.draw(r, progress.Time)
	} else if r != nil {
		// Without the lock, so that a reader that stalls can't keep top from ending.
		const mostLines = 1000
		if _, err := fmt.Print(strings.Join(s.live.View(r, progress.Time, mostLines), "\n") + "\n\n"); err != nil {
			s.stop()
		}
	}
}

func (s *screen) draw(r *analyzer.Report, at time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isOpen {
		return
	}
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 {
		width, height = 80, 24
	}
	lines := s.live.View(r, at, height)
	for i, line := range lines {
		if runes := []rune(line); len(runes) >= width {
			lines[i] = string(runes[:width-1])
		}
		if i == 0 || lines[i-1] == "" {
			lines[i] = "\x1b[1m" + lines[i] + "\x1b[m"
		}
	}
	fmt.Print("\x1b[H" + strings.Join(lines, "\x1b[K\r\n") + "\x1b[J")
}
