package probes

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/test/testenv"
)

func resolveFile(t *testing.T, path string) (*elffile.File, []Match) {
	t.Helper()
	contents, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = contents.Close() })
	file, err := elffile.New(contents)
	if err != nil {
		t.Fatal(err)
	}
	matches, err := Resolve(file)
	if err != nil {
		t.Fatal(err)
	}
	return file, matches
}

func conda(t *testing.T, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("it needs " + name + " from conda-forge")
	}
	return testenv.Conda(t, name)
}

var privateVersion = regexp.MustCompile(`IBVERBS_PRIVATE_\d+$`)

// The truth is readelf, on the real libraries.
func TestEveryRowResolvesToItsVersion(t *testing.T) {
	testenv.Need(t, "readelf")
	for _, library := range []string{"libibverbs", "libmlx5", "librdmacm"} {
		path := filepath.Join(conda(t, "openmpi5"), "lib", library+".so.1")
		addresses := map[string]uint64{}
		for line := range strings.Lines(testenv.Output(t, "readelf", "--dyn-syms", "--wide", path)) {
			if fields := strings.Fields(line); len(fields) == 8 {
				name := privateVersion.ReplaceAllString(fields[7], "")
				addresses[name], _ = strconv.ParseUint(fields[1], 16, 64)
			}
		}
		_, matches := resolveFile(t, path)
		for row, probe := range Table {
			if probe.Library != library {
				continue
			}
			mine := slices.DeleteFunc(slices.Clone(matches), func(m Match) bool { return m.Row != row })
			want := addresses[probe.Symbol+"@@"+probe.Version]
			if len(mine) != 1 || mine[0].Function.Address != want || mine[0].Problem != "" {
				t.Errorf("%s@@%s is at %#x; got %+v", probe.Symbol, probe.Version, want, mine)
			}
		}
		if !matches[0].Probe().Releases() {
			t.Errorf("%s would be probed first", matches[0].Probe().Symbol)
		}
	}
}

func TestOffsetsAgreeWithTheRealHeaders(t *testing.T) {
	var source strings.Builder
	source.WriteString("#include <infiniband/mlx5dv.h>\n#include <rdma/rdma_cma.h>\n")
	fmt.Fprintf(&source, "_Static_assert(RDMA_CM_EVENT_CONNECT_REQUEST == %d, \"\");\n", eventConnectRequest)
	for member, offset := range map[string]int{
		"ibv_mr, context":                mrContext,
		"ibv_mr, pd":                     mrDomain,
		"ibv_mr, lkey":                   mrLKey,
		"ibv_mr, rkey":                   mrRKey,
		"ibv_qp, context":                objectContext,
		"ibv_cq, context":                objectContext,
		"ibv_srq, context":               objectContext,
		"ibv_ah, context":                objectContext,
		"ibv_qp, pd":                     queueDomain,
		"ibv_srq, pd":                    queueDomain,
		"rdma_cm_event, id":              eventID,
		"rdma_cm_event, event":           eventType,
		"ibv_pd, context":                domainContext,
		"ibv_context, device":            contextDevice,
		"ibv_device, name":               deviceName,
		"ibv_mr_init_attr, length":       attrLength,
		"ibv_mr_init_attr, access":       attrAccess,
		"ibv_mr_init_attr, comp_mask":    attrMask,
		"ibv_mr_init_attr, iova":         attrIOVA,
		"ibv_mr_init_attr, addr":         attrAddress,
		"ibv_mr_init_attr, fd":           attrFD,
		"ibv_mr_init_attr, fd_offset":    attrFDOffset,
		"mlx5dv_devx_umem_in, addr":      umemAddress,
		"mlx5dv_devx_umem_in, size":      umemSize,
		"mlx5dv_devx_umem_in, access":    umemAccess,
		"mlx5dv_devx_umem_in, comp_mask": umemMask,
		"mlx5dv_devx_umem_in, dmabuf_fd": umemFD,
	} {
		fmt.Fprintf(&source, "_Static_assert(offsetof(struct %s) == %d, %[1]q);\n", member, offset)
	}
	compile(t, source.String(), "-fsyntax-only", "-I"+filepath.Join(conda(t, "openmpi5"), "include"))
}

func compile(t *testing.T, source string, flags ...string) {
	t.Helper()
	testenv.Need(t, "gcc")
	path := filepath.Join(t.TempDir(), "test.c")
	if err := os.WriteFile(path, []byte(source), 0o644); err != nil {
		t.Fatal(err)
	}
	testenv.Output(t, "gcc", append([]string{path}, flags...)...)
}

func TestAStaticallyLinkedCopyIsFound(t *testing.T) {
	program := filepath.Join(t.TempDir(), "program")
	compile(t, `int ibv_dereg_mr(void *mr) { return 0; }
int main(void) { return ibv_dereg_mr(0); }
`, "-o", program)
	if _, matches := resolveFile(t, program); len(matches) != 1 || matches[0].Probe().Symbol != "ibv_dereg_mr" {
		t.Errorf("got %+v", matches)
	}
}

func TestAnUnknownNewerVersionIsNotProbed(t *testing.T) {
	matches := match([]elffile.Function{
		{Name: "ibv_reg_mr", Version: "IBVERBS_1.0", Obsolete: true, Address: 1},
		{Name: "ibv_reg_mr", Version: "IBVERBS_1.1", Obsolete: true, Address: 2},
		{Name: "ibv_reg_mr", Version: "IBVERBS_2.0", Address: 3},
	})
	if len(matches) != 2 || matches[0].Function.Address != 2 || matches[0].Problem != "" || matches[1].Problem == "" {
		t.Errorf("got %+v", matches)
	}
}
