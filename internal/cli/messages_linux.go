package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/mrtrace/mrtrace/internal/record/spool"
)

// unblockStderr keeps a standard error that stalls from holding up the job, and one
// that is closed from killing mrtrace, which would cut the trace and change the exit code.
func unblockStderr() {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	const maxQueuedBytes = 4 << 20
	queue := spool.New(maxQueuedBytes)
	stderr = queue.LossyWriter(os.Stderr)
	drainStderr = func() { queue.Drain(spool.Patience) }
}
