package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/mrtrace/mrtrace/internal/catalog/middleware"
	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// checkLibraries looks where the loader would. A job's own copies are found when it is traced.
func checkLibraries() (checks []Check) {
	folders := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	system, _ := filepath.Glob("/usr/lib/*-linux-gnu")
	folders = append(append(folders, system...), "/usr/lib64", "/usr/lib", "/usr/local/lib")
	var missing []string
	for _, name := range []string{"libibverbs.so.1", "libcuda.so.1", "libgdrapi.so.2", "libucp.so.0", "libfabric.so.1", "libmpi.so.40", "libnccl.so.2"} {
		found := len(checks)
		for _, folder := range folders {
			if path := filepath.Join(folder, name); len(checks) == found && exists(path) {
				checks = append(checks, Check{OK, "library", strings.TrimSpace(fmt.Sprint(path, " ", versionOf(path))), ""})
			}
		}
		if len(checks) == found {
			stem, _, _ := strings.Cut(name, ".")
			missing = append(missing, stem)
		}
	}
	if len(missing) > 0 {
		checks = append(checks, Check{Note, "library", "not on the usual paths: " + strings.Join(missing, ", ") + "; a job's own copies are found wherever they are", ""})
	}
	return checks
}

func versionOf(path string) string {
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
