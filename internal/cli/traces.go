package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/internal/units"
)

// input is a trace to read. One that was only found in a folder can be left out.
type input struct {
	path, folder string
	size         int64
}

func listInputs(paths []string) (inputs []input, _ error) {
	add := func(path, folder string) {
		in := input{path: path, folder: folder}
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			in.size = info.Size()
		}
		inputs = append(inputs, in)
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			add(path, "")
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		before := len(inputs)
		for _, entry := range entries {
			// A pipe would never open.
			if info, err := os.Stat(filepath.Join(path, entry.Name())); strings.HasSuffix(entry.Name(), ".mrt") && (err != nil || info.Mode().IsRegular()) {
				add(filepath.Join(path, entry.Name()), path)
			}
		}
		if len(inputs) == before {
			return nil, fmt.Errorf("%s has no .mrt file; give the path that run or attach printed", path)
		}
	}
	return inputs, nil
}

// preferWholeCopies puts the longest copy of each trace before the others, as only the first counts.
func preferWholeCopies(inputs []input) {
	firsts := map[string]int{}
	for i, in := range inputs {
		id := traceID(in)
		if first, isCopy := firsts[id]; !isCopy && id != "" {
			firsts[id] = i
		} else if isCopy && in.size > inputs[first].size {
			inputs[first], inputs[i] = in, inputs[first]
		}
	}
}

// traceID is empty for what is no trace, or can be read only once.
func traceID(in input) string {
	if in.size == 0 {
		return ""
	}
	file, err := os.Open(in.path)
	if err != nil {
		return ""
	}
	defer file.Close()
	reader, err := trace.NewReader(io.NewSectionReader(file, 0, in.size))
	if err != nil {
		return ""
	}
	record, _ := reader.Next()
	if header, isHeader := record.(*trace.Header); isHeader {
		return header.TraceID
	}
	return ""
}

const collectorBallast = 32 << 20

// analyze reads traces and folders of them. A file in a folder that can't be read is only a warning.
func analyze(paths []string, options analyzer.Options) (*analyzer.Report, error) {
	inputs, err := listInputs(paths)
	if err != nil {
		return nil, err
	}
	preferWholeCopies(inputs)
	// This is never touched, and keeps the collector from running all the time while the heap is small.
	defer runtime.KeepAlive(make([]byte, collectorBallast))
	a, progress := analyzer.New(options), newReadProgress(inputs)
	defer progress.status.clear()
	var skipped []string
	for _, in := range inputs {
		if err = addTrace(a, in.path, progress); err != nil && in.folder == "" {
			return nil, err
		} else if err != nil {
			skipped = append(skipped, "left out "+err.Error())
		}
	}
	if len(skipped) == len(inputs) {
		progress.status.clear()
		repeatWarnings(&analyzer.Report{Warnings: skipped[:len(skipped)-1]})
		return nil, err
	}
	r := a.Report()
	if r.Warnings = append(skipped, r.Warnings...); r.Warnings == nil {
		r.Warnings = []string{}
	}
	if len(skipped) > 0 && r.Verdict == analyzer.Benign {
		r.Verdict = analyzer.Undecided
	}
	return r, nil
}

func addTrace(a *analyzer.Analyzer, path string, progress *readProgress) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%s: permission denied; a trace belongs to the user who made it, who can chown or chmod it", path)
	} else if err != nil {
		return fmt.Errorf("%s: %w; give the path that run or attach printed", path, errors.Unwrap(err))
	}
	defer file.Close()
	return a.Add(path, countedFile{file, progress})
}

// readProgress shows how much of the traces has been read.
type readProgress struct {
	status      statusLine
	began       time.Time
	read, total int64
}

func newReadProgress(inputs []input) *readProgress {
	p := &readProgress{status: statusLine{every: 10 * time.Second, inPlace: isTerminal(os.Stderr)}, began: time.Now()}
	for _, in := range inputs {
		p.total += in.size
	}
	return p
}

type countedFile struct {
	io.ReadSeeker
	progress *readProgress
}

func (f countedFile) Read(data []byte) (int, error) {
	n, err := f.ReadSeeker.Read(data)
	p := f.progress
	p.read += int64(n)
	if elapsed := time.Since(p.began); elapsed >= time.Second {
		p.status.show(elapsed, fmt.Sprintf("read %s of %s", units.Bytes(p.read), units.Bytes(max(p.total, p.read))))
	}
	return n, err
}

// writeOutput writes to a file, or to standard output if the path is "-". It returns where it wrote.
func writeOutput(path, name string, force bool, traces []string, write func(io.Writer) error) (string, error) {
	if path == "-" {
		return path, write(os.Stdout)
	}
	inputs, _ := listInputs(traces) // they have been read
	if output, err := os.Stat(path); err == nil && slices.ContainsFunc(inputs, func(in input) bool {
		info, err := os.Stat(in.path)
		return err == nil && os.SameFile(info, output)
	}) {
		return "", fmt.Errorf("%s is one of the traces; choose another path with -o", path)
	}
	file, err := outfile.Create(path, name, fileOptions(force))
	if err != nil {
		return "", err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		file.Discard()
		return "", err
	}
	return file.Path, nil
}

const mostRepeatedWarnings = 5

// repeatWarnings is for output in which nobody would see them.
func repeatWarnings(r *analyzer.Report) {
	const most = mostRepeatedWarnings
	for _, warning := range r.Warnings[:min(len(r.Warnings), most)] {
		warn(warning)
	}
	if len(r.Warnings) > most {
		warn(fmt.Sprintf("and %d more, which the JSON report lists", len(r.Warnings)-most))
	}
}
