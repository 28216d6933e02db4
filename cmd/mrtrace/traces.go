package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/launch"
	"github.com/mrtrace/mrtrace/internal/outfile"
)

// analyze reads traces and folders of them. A file in a folder that can't be read is only a warning.
func analyze(paths []string, options analyzer.Options) (*analyzer.Report, error) {
	a := analyzer.New(options)
	var skipped []string
	for _, path := range paths {
		entries, err := os.ReadDir(path)
		if err != nil {
			if err := addTrace(a, path); err != nil {
				return nil, err
			}
			continue
		}
		read, failure := 0, fmt.Errorf("%s has no .mrt file; give the path that run or attach printed", path)
		for _, entry := range entries {
			if entry.IsDir() || !strings.HasSuffix(entry.Name(), ".mrt") {
				continue
			}
			if err := addTrace(a, filepath.Join(path, entry.Name())); err != nil {
				failure, skipped = err, append(skipped, "left out "+err.Error())
			} else {
				read++
			}
		}
		if read == 0 {
			return nil, failure
		}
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

func addTrace(a *analyzer.Analyzer, path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%s: permission denied; a trace belongs to the user who made it, who can chown or chmod it", path)
	} else if err != nil {
		return fmt.Errorf("%s: %w; give the path that run or attach printed", path, errors.Unwrap(err))
	}
	defer file.Close()
	return a.Add(path, bufio.NewReader(file))
}

// writeOutput writes to a file, or to standard output if the path is "-". It returns where it wrote.
func writeOutput(path, name string, force bool, inputs []string, write func(io.Writer) error) (string, error) {
	if path == "-" {
		return path, write(os.Stdout)
	}
	if output, err := os.Stat(path); err == nil && !output.IsDir() && slices.ContainsFunc(inputs, func(input string) bool {
		info, err := os.Stat(input)
		return err == nil && os.SameFile(info, output)
	}) {
		return "", fmt.Errorf("%s is one of the traces; choose another path with -o", path)
	}
	file, err := outfile.Create(path, name, fileOptions(force, launch.InvokingUser()))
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
