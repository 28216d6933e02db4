package probes

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var cudaTable = tableOf(cuda)

func TestEveryDriverRowIsProbedSafelyInTheRealDriver(t *testing.T) {
	file, matches := resolveFile(t, filepath.Join(conda(t, "cuda"), "cuda-compat", "libcuda.so.1"))
	if len(matches) != len(cudaTable) {
		t.Errorf("%d of %d rows resolve", len(matches), len(cudaTable))
	}
	for _, returnProbes := range []entry.ReturnProbes{entry.Prefer, entry.Forbid} {
		for _, plan := range Plans(file, matches, returnProbes) {
			isComplete := plan.Err == nil && len(plan.Entries) == 1 && len(plan.Exits) > 0
			if !isComplete || slices.Min(plan.Addresses()) != plan.Function.Address+12 {
				t.Errorf("%s: %+v", plan.Probe().Symbol, plan)
			}
		}
	}
}

func cudaInclude(t *testing.T) string {
	return "-I" + filepath.Join(conda(t, "cuda"), testenv.CUDAHeaders)
}

// Each field must come from a parameter whose name and type say that it is that field.
func TestEverySignatureAgreesWithTheRealHeader(t *testing.T) {
	testenv.Need(t, "gcc")
	header := testenv.Output(t, "gcc", "-E", "-P", "-D__CUDA_API_VERSION_INTERNAL", cudaInclude(t),
		"-include", "cuda.h", "-xc", "/dev/null")
	pointers := []string{"dptr", "dptr_v2", "pp", "p", "ptr", "pdptr", "addr"}
	names := map[Field][]string{
		Handle:     append([]string{"handle", "ctx", "pctx", "dev"}, pointers...),
		Address:    pointers,
		Length:     {"bytesize", "size", "pPitch"},
		Descriptor: {"handle", "shareableHandle", "osHandle"},
		Mask:       {"prop", "handleType", "shHandleType"},
		Extra:      {"prop", "Height"},
	}
	for _, probe := range cudaTable {
		declared := regexp.MustCompile(`CUresult\s+` + probe.Symbol + `\s*\(([^)]*)\)`).FindStringSubmatch(header)
		if declared == nil {
			t.Errorf("cuda.h does not declare %s", probe.Symbol)
			continue
		}
		parameters := strings.Split(declared[1], ",")
		for field, source := range probe.Fields {
			if !source.Set {
				continue
			}
			parameter := strings.TrimSpace(parameters[source.Argument])
			name := parameter[strings.LastIndexAny(parameter, " *")+1:]
			fitsType := strings.Contains(parameter, "*")
			if len(source.Loads) == 0 {
				isInt := regexp.MustCompile(`^(CUdevice|CU\w+Type) |osHandle`).MatchString(parameter)
				fitsType = source.Narrow == isInt
			}
			if !slices.Contains(names[Field(field)], name) || !fitsType {
				t.Errorf("%s: field %d is read as %+v from %q", probe.Symbol, field, source, parameter)
			}
		}
		byValue := strings.Contains(declared[1], "CUipcMemHandle handle")
		if byValue != probe.Blob.IsStruct {
			t.Errorf("%s(%s) has its blob at %+v", probe.Symbol, declared[1], probe.Blob)
		}
	}

	// This also holds the simulated driver's declarations against the real ones.
	compile(t, `#include "simcuda/driver.h"
_Static_assert(offsetof(CUmemAllocationProp, location.type) == `+strconv.Itoa(propLocationType)+`, "type");
_Static_assert(offsetof(CUmemAllocationProp, location.id) == `+strconv.Itoa(propLocationID)+`, "id");
_Static_assert(sizeof(CUipcMemHandle) == 64 && sizeof(CUmemFabricHandle) == 64, "handles");
_Static_assert(sizeof(CUmemAllocationProp) == 32, "properties");
_Static_assert(CU_MEM_LOCATION_TYPE_DEVICE == 1 && CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR == 1, "values");
`, "-fsyntax-only", "-DREAL_CUDA_H", cudaInclude(t), "-I"+filepath.Join(testenv.Root(), "fixtures"))
}

func TestFunctionsThatJumpToOnePlace(t *testing.T) {
	library := filepath.Join(t.TempDir(), "lib.so")
	compile(t, `extern int work(void *, long, int);
static __attribute__((noipa)) int allocate(void *out, long size, int kind) { return work(out, size, kind) + 1; }
static __attribute__((noipa)) int release(long address) { return work(0, address, 0) + 1; }
int cuMemAlloc_v2(void *out, long size) { return allocate(out, size, 0); }
int cuMemAllocManaged(void *out, long size, int flags) { return allocate(out, size, 1); }
int cuMemFree_v2(long address) { return release(address); }
int cuMemFreeHost(long address) { return release(address); }
static __attribute__((noipa)) int pool(void *out, long size) { return work(out, size, 2) + 1; }
int cuMemAllocAsync(void *out, long size) { return pool(out, size); }
int cuMemUnmap(void *address, long size) { return pool(address, size); }
`, "-O2", "-shared", "-fPIC", "-o", library)
	file, matches := resolveFile(t, library)
	for _, plan := range Plans(file, matches, entry.Prefer) {
		symbol := plan.Probe().Symbol
		byConstant := symbol == "cuMemAlloc_v2" || symbol == "cuMemAllocManaged"
		ambiguous := symbol == "cuMemAllocAsync" || symbol == "cuMemUnmap"
		if (plan.Err != nil) != ambiguous || plan.Entries[0].Guarded != byConstant {
			t.Errorf("%s: %+v", plan.Probe().Symbol, plan)
		}
	}
}
