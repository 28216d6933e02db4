package middleware

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

var identifier = regexp.MustCompile(`\w+`)

// namesIn returns the words of the files that match some patterns.
func namesIn(t *testing.T, patterns ...string) map[string]bool {
	names := map[string]bool{}
	for _, pattern := range patterns {
		files, _ := filepath.Glob(pattern)
		if len(files) == 0 {
			testenv.Skip(t, "there is no "+pattern+"; `make test` installs it")
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			for _, name := range identifier.FindAll(text, -1) {
				names[string(name)] = true
			}
		}
	}
	return names
}

func TestCallsAreThoseOfTheHeaders(t *testing.T) {
	if testing.Short() {
		testenv.Skip(t, "it needs packages from conda-forge")
	}
	mpi := testenv.Conda(t, "openmpi5")
	others := testenv.Conda(t, "headers")
	forGPUs := "/" + testenv.CUDAHeaders + "/"
	headers := map[string][]string{
		"MPI":       {mpi + "/include/mpi.h"},
		"PETSc":     {others + "/include/petsc*.h"},
		"HDF5":      {others + "/include/H5*public.h"},
		"netCDF":    {others + "/include/netcdf*.h"},
		"NCCL":      {others + "/include/nccl.h"},
		"UCX":       {mpi + "/include/ucp/api/*.h"},
		"libfabric": {"/usr/include/rdma/f*.h"},
		"cuBLAS":    {others + forGPUs + "cublas*.h"},
		"cuFFT":     {others + forGPUs + "cufft*.h"},
		"cuDNN":     {others + "/include/cudnn_*.h"},
		"CUDA":      {testenv.Conda(t, "cuda") + forGPUs + "cuda*.h"},
		"verbs":     {mpi + "/include/infiniband/*v*.h", mpi + "/include/rdma/rdma_cma.h"},
		"FFTW":      {others + "/include/fftw3.f03"},
	}
	for i := range interfaces {
		known := &interfaces[i]
		names := namesIn(t, headers[known.Name]...)
		all := slices.Sorted(maps.Keys(names))
		for j := range known.objects {
			object := &known.objects[j]
			for _, release := range append([]string{object.Release}, object.others...) {
				if !names[release] || CallOf(release).Interface != known {
					t.Errorf("%s has no call %s", known.Name, release)
				}
			}
			for _, pattern := range object.makers {
				isMaker := func(name string) bool {
					matches, _ := path.Match(pattern, name)
					return matches && CallOf(name).Makes == object
				}
				if !slices.ContainsFunc(all, isMaker) {
					t.Errorf("no call %s of %s makes %s", pattern, known.Name, object.Title)
				}
			}
		}
	}

	stubs, _ := filepath.Glob(mpi + "/lib/python3.*/site-packages/mpi4py/MPI.pyi")
	text, err := os.ReadFile(stubs[0])
	if err != nil {
		t.Fatal(err)
	}
	for _, object := range CallOf("MPI_Init").Interface.objects {
		class, method, isMethod := strings.Cut(object.InPython, ".")
		declaration := `(?m)^def ` + class + `\(`
		if isMethod {
			declaration = `(?m)^class ` + class + `\b.*\n(?:(?: .*)?\n)*? +def ` + method + `\(`
		}
		if object.InPython != "" && !regexp.MustCompile(declaration).Match(text) {
			t.Errorf("mpi4py has no %s", object.InPython)
		}
	}
}

func TestWhatACallMakes(t *testing.T) {
	for function, want := range map[string]string{
		"PMPI_Type_vector": "MPI_Type_free", "MPI_Type_vector_c": "MPI_Type_free", "MPI_Type_commit": "",
		"MPI_Comm_create_keyval": "MPI_Comm_free_keyval", "MPI_Comm_create_group": "MPI_Comm_free",
		"MPI_Send_init": "MPI_Request_free", "MPI_Issend": "MPI_Wait", "MPI_Iprobe": "", "MPI_Init": "",
		"MPI_Session_init": "MPI_Session_finalize", "MPI_Start": "", "MPI_Info_set": "",
		"MatCreateVecs": "VecDestroy", "MatCreateAIJ": "MatDestroy", "DMDACreate3d": "DMDestroy", "KSPSolve": "",
		"H5Dget_space": "H5Sclose", "H5Dget_create_plist": "H5Pclose", "H5Dread": "", "H5D__open_oid": "",
		"Vector::Create": "", "cuStreamCreate": "cuStreamDestroy",
	} {
		got := ""
		if object := CallOf(function).Makes; object != nil {
			got = object.Release
		}
		if got != want {
			t.Errorf("what %s makes is released by %q, want %q", function, got, want)
		}
	}
}
