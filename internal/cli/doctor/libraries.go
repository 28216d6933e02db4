package doctor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

var libraryNames = []string{
	"libibverbs.so.1", "libcuda.so.1", "libgdrapi.so.2",
	"libucp.so.0", "libfabric.so.1", "libmpi.so.40", "libnccl.so.2",
}

// libraryFolders are where the loader would look, in order. A job's own copies are found when it is traced.
func libraryFolders() []string {
	chosen := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	multiarch, _ := filepath.Glob("/usr/lib/*-linux-gnu")
	return slices.Concat(chosen, multiarch, []string{"/usr/lib64", "/usr/lib", "/usr/local/lib"})
}

func checkLibraries(folders []string) []Check {
	var checks []Check
	var missing []string
	for _, name := range libraryNames {
		path, isFound := findLibrary(name, folders)
		if !isFound {
			stem, _, _ := strings.Cut(name, ".")
			missing = append(missing, stem)
			continue
		}
		checks = append(checks, pass("library", strings.TrimSpace(path+" "+libraryVersion(path))))
	}
	if len(missing) > 0 {
		finding := "not on the usual paths: " + strings.Join(missing, ", ") +
			"; a job's own copies are found wherever they are"
		checks = append(checks, note("library", finding, ""))
	}
	return checks
}

func findLibrary(name string, folders []string) (path string, isFound bool) {
	for _, folder := range folders {
		path := filepath.Join(folder, name)
		if _, err := os.Stat(path); err == nil {
			return path, true
		}
	}
	return "", false
}

// libraryVersion is empty if it is not known.
func libraryVersion(path string) string {
	contents, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer contents.Close()
	file, err := elffile.New(contents)
	if err != nil {
		return ""
	}
	return middleware.Version(filepath.Base(path), func() []byte { return file.SectionData(".rodata") })
}
