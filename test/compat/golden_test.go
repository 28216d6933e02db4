package compat

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/diff"
)

// maxGoldenBytes is the size above which only a report's digest is kept.
const maxGoldenBytes = 160 << 10

func TestGoldenReports(t *testing.T) {
	for _, trace := range traceNames(t) {
		t.Run(trace, func(t *testing.T) {
			t.Parallel()
			stem := strings.TrimSuffix(trace, ".mrt")
			checkGolden(t, stem+".txt", mrtrace(t, "report", trace))
			checkGolden(t, stem+".json", mrtrace(t, "report", "--format", "json", trace))
			checkGolden(t, stem+".html", mrtrace(t, "report", "--format", "html", trace))

			// The text shows what has changed, and the digest holds every byte.
			encoded := gunzip(t, mrtrace(t, "pprof", "-o", "-", trace))
			checkGolden(t, stem+".pprof.txt", []byte(parseProfile(t, encoded).String()))
			checkGolden(t, stem+".pprof", digest(encoded))
		})
	}
}

func checkGolden(t *testing.T, name string, got []byte) {
	t.Helper()
	if len(got) > maxGoldenBytes {
		got = digest(got)
	}
	path := filepath.Join("testdata", "golden", name)
	if *update {
		writeFile(t, path, got)
	}
	want, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		t.Errorf("%s is missing; for a new trace, run `go test ./test/compat -update`", path)
	case err != nil:
		t.Error(err)
	case !bytes.Equal(got, want):
		t.Errorf("the report has changed; if that is meant, run `go test ./test/compat -update`\n%.4000s",
			diff.Diff(path, want, "now", got))
	}
}

func digest(data []byte) []byte {
	return fmt.Appendf(nil, "%d bytes with the SHA-256 %x\n", len(data), sha256.Sum256(data))
}

// gunzip keeps the compressor's version out of the comparison.
func gunzip(t *testing.T, data []byte) []byte {
	t.Helper()
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	plain, err := io.ReadAll(reader)
	if err != nil {
		t.Fatal(err)
	}
	return plain
}
