package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/units"
)

// ballastBytes are allocated and never touched. That keeps the garbage collector from running all
// the time while the heap is small.
const ballastBytes = 32 << 20

// analyze reads traces and folders of them. A file in a folder that can't be read is only a warning,
// unless no trace is left.
func analyze(paths []string, options analyzer.Options) (*analyzer.Report, error) {
	inputs, err := listInputs(paths)
	if err != nil {
		return nil, err
	}
	preferWholeCopies(inputs)
	defer runtime.KeepAlive(make([]byte, ballastBytes))
	progress := newReadProgress(inputs)
	defer progress.status.clear()

	a := analyzer.New(options)
	var skipped []string
	for _, in := range inputs {
		err := addTrace(a, in.path, progress)
		if err == nil {
			continue
		}
		if !in.isFromFolder {
			return nil, err
		}
		if allFailed := len(skipped) == len(inputs)-1; allFailed {
			progress.status.clear()
			repeatWarnings(skipped)
			return nil, err
		}
		skipped = append(skipped, "left out "+err.Error())
	}

	r := a.Report()
	r.Warnings = slices.Insert(r.Warnings, 0, skipped...)
	if len(skipped) > 0 && r.Verdict == analyzer.Benign {
		r.Verdict = analyzer.Undecided
	}
	return r, nil
}

func addTrace(a *analyzer.Analyzer, path string, progress *readProgress) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		const advice = "a trace belongs to the user who made it, who can chown or chmod it"
		return fmt.Errorf("%s: permission denied; %s", path, advice)
	}
	if err != nil {
		return fmt.Errorf("%s: %w; give the path that run or attach printed", path, errors.Unwrap(err))
	}
	defer file.Close()
	return a.Add(path, countedFile{ReadSeeker: file, progress: progress})
}

// readProgress shows how much of the traces has been read.
type readProgress struct {
	status      statusLine
	began       time.Time
	read, total int64 // bytes
}

func newReadProgress(inputs []input) *readProgress {
	p := &readProgress{
		status: statusLine{every: 10 * time.Second, inPlace: isTerminal(os.Stderr)},
		began:  time.Now(),
	}
	for _, in := range inputs {
		p.total += in.size
	}
	return p
}

func (p *readProgress) add(bytes int) {
	p.read += int64(bytes)
	if elapsed := time.Since(p.began); elapsed >= statusDelay {
		total := max(p.total, p.read) // a pipe has no size
		p.status.show(elapsed, fmt.Sprintf("read %s of %s", units.Bytes(p.read), units.Bytes(total)))
	}
}

// countedFile can seek, which the analyzer needs to join imports to their owners.
type countedFile struct {
	io.ReadSeeker
	progress *readProgress
}

func (f countedFile) Read(data []byte) (int, error) {
	n, err := f.ReadSeeker.Read(data)
	f.progress.add(n)
	return n, err
}
