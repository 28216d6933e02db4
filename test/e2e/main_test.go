// Package e2e tests the mrtrace binary on real processes. On the host the
// workloads use the simulated verbs library. TestGuest runs this same test
// binary in guests, where they use Soft-RoCE.
package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

var (
	built   = flag.String("built", "", "a folder with mrtrace and the fixtures, if they are built already")
	realGPU = flag.Bool("gpu", false, "use the machine's GPU and driver instead of the simulation")
	inGuest = os.Getenv("MRTRACE_GUEST") != ""
)

func TestMain(m *testing.M) {
	flag.Parse()
	if testing.Short() {
		fmt.Println("LEFT OUT the tests of the binary: they need root and take minutes, and -short is set")
		return
	}
	// `make test` may have used sudo, and the jobs should still run as root.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "SUDO_") {
			_ = os.Unsetenv(name)
		}
	}
	if *built != "" {
		m.Run()
		return
	}
	var err error
	if *built, err = os.MkdirTemp("", "mrtrace-e2e-"); err == nil {
		defer os.RemoveAll(*built)
		err = build()
	}
	if err != nil {
		panic(fmt.Sprint("building the fixtures: ", err))
	}
	m.Run()
}

func build() error {
	if err := os.Chmod(*built, 0o755); err != nil { // some jobs run as nobody
		return err
	}
	mpi, err := testenv.FetchConda("openmpi5")
	if err != nil {
		return err
	}
	cuda, err := cudaToolkit()
	if err != nil {
		return err
	}
	for _, args := range [][]string{
		{"env", "CGO_ENABLED=0", "go", "build", "-buildvcs=false", "-o", *built, "./cmd/mrtrace"},
		{"make", "-s", "-j2", "-C", "fixtures", "OUT=" + *built, "MPI=" + mpi, "CUDA=" + cuda},
	} {
		command := exec.Command(args[0], args[1:]...)
		command.Dir = testenv.Root()
		if out, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", command, err, out)
		}
	}
	return nil
}

// cudaToolkit returns a folder with the static CUDA runtime, or "".
func cudaToolkit() (string, error) {
	home := cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda")
	if _, err := os.Stat(filepath.Join(home, "lib64", "libcudart_static.a")); err == nil && *realGPU {
		return home, nil
	}
	return testenv.FetchConda("cuda")
}

func fixture(name string) string { return filepath.Join(*built, name) }
