package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/mrtrace/mrtrace/internal/report"
)

var (
	// stderr is where messages and verdicts go. The commands that capture put a queue before it.
	stderr io.Writer = os.Stderr
	// drainStderr waits for that queue, if there is one.
	drainStderr = func() {}
)

// say prints one line, which may hold the job's names.
func say(message string) { fmt.Fprintln(stderr, "mrtrace:", report.Printable(message)) }

func warn(message string) { say("warning: " + message) }

const maxRepeatedWarnings = 5

// repeatWarnings is for a report's warnings, when it goes where nobody would see them.
func repeatWarnings(warnings []string) {
	for _, warning := range warnings[:min(len(warnings), maxRepeatedWarnings)] {
		warn(warning)
	}
	if more := len(warnings) - maxRepeatedWarnings; more > 0 {
		warn(fmt.Sprintf("and %d more, which the JSON report lists", more))
	}
}

// unsafeInName matches a character that a shell might act on.
var unsafeInName = regexp.MustCompile(`[^\w./=:,@+-]`)

// quoted writes words for the user to paste into a shell.
func quoted(words ...string) string {
	var all []string
	for _, word := range words {
		word = report.Printable(word)
		if word == "" || unsafeInName.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		all = append(all, word)
	}
	return strings.Join(all, " ")
}
