package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// input is a trace to read.
type input struct {
	path string
	size int64 // 0 unless it is a regular file
	// isFromFolder says that the user named only its folder, so it can be left out if it is bad.
	isFromFolder bool
}

// listInputs takes traces and folders of them. Whether a trace can be read shows only later.
func listInputs(paths []string) ([]input, error) {
	var inputs []input
	for _, path := range paths {
		info, err := os.Stat(path)
		switch {
		case err == nil && info.IsDir():
			found, err := listFolder(path)
			if err != nil {
				return nil, err
			}
			inputs = append(inputs, found...)
		case err == nil && info.Mode().IsRegular():
			inputs = append(inputs, input{path: path, size: info.Size()})
		default:
			inputs = append(inputs, input{path: path})
		}
	}
	return inputs, nil
}

func listFolder(folder string) ([]input, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var inputs []input
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".mrt") {
			continue
		}
		in := input{path: filepath.Join(folder, entry.Name()), isFromFolder: true}
		if info, err := os.Stat(in.path); err == nil {
			if !info.Mode().IsRegular() {
				continue // a pipe would never open
			}
			in.size = info.Size()
		}
		inputs = append(inputs, in)
	}
	if len(inputs) == 0 {
		return nil, fmt.Errorf("%s has no .mrt file; give the path that run or attach printed", folder)
	}
	return inputs, nil
}

// preferWholeCopies puts the longest copy of each trace before the others, as only the first counts.
func preferWholeCopies(inputs []input) {
	firstByID := map[string]int{}
	for i := range inputs {
		id := inputs[i].traceID()
		if id == "" {
			continue
		}
		first, isCopy := firstByID[id]
		switch {
		case !isCopy:
			firstByID[id] = i
		case inputs[i].size > inputs[first].size:
			inputs[first], inputs[i] = inputs[i], inputs[first]
		}
	}
}

// traceID is empty for what is no trace, or can be read only once.
func (in input) traceID() string {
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
