package cli

import (
	"io"
	"os"
)

// stderr is where messages and verdicts go. The commands that capture put a queue before it.
var (
	stderr      io.Writer = os.Stderr
	drainStderr           = func() {}
)
