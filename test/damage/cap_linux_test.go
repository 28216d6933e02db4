package damage

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/report"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const (
	memoryCap   = 300 << 20
	cappedChild = "MRTRACE_TEST_CAPPED"
)

// readers say what became of a file.
var readers = map[string]func(file *os.File) string{
	"trace": func(file *os.File) string {
		a := analyzer.New(analyzer.Options{})
		if err := a.Add(traceName, file); err != nil {
			return err.Error()
		}
		var text strings.Builder
		r := a.Report()
		return fmt.Sprint(report.TextOptions{}.Write(&text, r), r.Warnings)
	},
	"suppressions": func(file *os.File) string {
		suppressions, err := analyzer.ParseSuppressions("file", file)
		return fmt.Sprint(len(suppressions), " patterns, ", err)
	},
	"library": func(contents *os.File) string {
		file, err := elffile.New(contents)
		if err != nil {
			return err.Error()
		}
		code := file.Section(".text")
		inLastFunction := code.Addr + code.Size - 4
		return readAsATracer(file, filepath.Dir(contents.Name()), []uint64{inLastFunction}).String()
	},
	"whole": func(file *os.File) string { return fmt.Sprint(len(must(os.ReadFile(file.Name())))) },
}

// TestMain runs one of the readers in place of the tests, if this is a child of underTheCap.
func TestMain(m *testing.M) {
	read := readers[os.Getenv(cappedChild)]
	if read == nil {
		m.Run()
		return
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: memoryCap, Max: memoryCap}); err != nil {
		panic(err)
	}
	fmt.Print(read(must(os.Open(os.Args[1]))))
	// The kernel lets a mapping that replaces a reservation go beyond the cap, as Go's do, and refuses only the next.
	must(syscall.Mmap(-1, 0, 1, syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON))
}

// outsized is a file that declares, or unpacks into, far more than the cap.
type outsized struct {
	name     string
	contents []byte
	hole     int64  // zeros after them, which take no space
	want     string // in what the reader says
}

// underTheCap gives a file to a reader in a child process, and returns the start of what that printed.
func underTheCap(t *testing.T, program, reader string, file outsized) (string, error) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, file.contents, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, int64(len(file.contents))+file.hole); err != nil {
		t.Fatal(err)
	}
	child := exec.Command(program, path)
	// The collector's pace must not decide the outcome.
	child.Env = append(os.Environ(), cappedChild+"="+reader, "GOMAXPROCS=2", "GOGC=25", "GODEBUG=gcstoptheworld=2")
	out, err := child.CombinedOutput()
	return string(out[:min(len(out), 2000)]), err
}

func TestOutsizedInputUnderAMemoryCap(t *testing.T) {
	if testing.Short() {
		testenv.Skip(t, "it makes and reads files that stand for gigabytes")
	}
	program := must(os.Executable())
	if hasRaceDetector() {
		program = filepath.Join(t.TempDir(), "child") // the detector's own memory would exceed the cap
		testenv.Output(t, "go", "test", "-c", "-race=false", "-vet=off", "-o", program)
	}
	// Go's runtime dies in several ways when it is refused memory.
	for size, fits := range map[int64]bool{memoryCap / 16: true, 2 * memoryCap: false} {
		if out, err := underTheCap(t, program, "whole", outsized{hole: size}); (err == nil) != fits {
			t.Fatalf("under the cap, reading %d bytes gives %v\n%s", size, err, out)
		}
	}
	for reader, files := range map[string][]outsized{
		"trace":   outsizedTraces(),
		"library": outsizedLibraries(t),
		"suppressions": {
			{"16 GiB", nil, 16 << 30, "is over 1 MiB"},
			{"as many lines as fit", bytes.Repeat([]byte("leak:x\n"), 1<<20/7), 0, "patterns"},
		},
	} {
		for _, file := range files {
			t.Run(reader+"/"+file.name, func(t *testing.T) {
				out, err := underTheCap(t, program, reader, file)
				if err != nil || !strings.Contains(out, file.want) {
					t.Errorf("want %q, got %v:\n%s", file.want, err, out)
				}
			})
		}
	}
}
