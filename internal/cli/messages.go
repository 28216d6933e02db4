package cli

import (
	"cmp"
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

// styleFor follows the locale, and NO_COLOR.
func styleFor(isOnScreen bool) report.Style {
	locale := strings.ToLower(cmp.Or(os.Getenv("LC_ALL"), os.Getenv("LC_CTYPE"), os.Getenv("LANG")))
	return report.Style{
		Colour: isOnScreen && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb",
		ASCII:  !strings.Contains(locale, "utf-8") && !strings.Contains(locale, "utf8"),
	}
}

// say prints one line, which may hold the job's names.
func say(message string) { fmt.Fprintln(stderr, "mrtrace:", styleFor(false).Clean(message)) }

func warn(message string) { say("warning: " + message) }

const maxRepeatedWarnings = 12

// repeatWarnings puts a report's warnings on standard error, since the report can go where nobody reads them.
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
