package analyzer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
)

// flow is the blocks of one stack. They stay, unless they are temporary.
type flow struct {
	stack       string
	perSecond   int
	size        int64
	isTemporary bool
}

func heapOf(flows ...flow) *job {
	const seconds = 20
	h := synthetic.NewHeap(seconds, 1)
	for _, f := range flows {
		for i := range seconds * f.perSecond {
			born := float64(i) / float64(f.perSecond)
			died := float64(synthetic.Never)
			if f.isTemporary {
				died = born + 0.001
			}
			h.Block(f.stack, f.size, born, died)
		}
	}
	return h.Job()
}

func keeps(stack string) flow { return flow{stack: stack, perSecond: 20, size: 8000} }

func frees(stack string) flow {
	return flow{stack: stack, perSecond: 20, size: 8000, isTemporary: true}
}

// sitesOf has each finding's function, line and call.
func sitesOf(r *Report) (sites []string) {
	for _, f := range r.Findings {
		site := f.Stack[f.SiteFrame]
		sites = append(sites, strings.TrimSpace(fmt.Sprintf("%s:%d %s", site.Function, site.Line, f.Call)))
	}
	slices.Sort(sites)
	return sites
}

func TestOneCauseIsOneFindingAtTheUsersLine(t *testing.T) {
	const (
		inMPI   = "@libmpi.so.40=5.0.11 "
		inPETSc = "PetscMallocAlign@libpetsc.so.3 "
		inHDF5  = "H5SL_insert@libhdf5.so.310=1.14.6 "
		inNumPy = "new_array@/env/lib/python3.12/site-packages/numpy/core.so PyNumber_Add@python3.12 "
		viaMPI  = "wrap@/env/lib/python3.12/site-packages/mpi4py/MPI.so PyObject_Call@python3.12 "
		inTorch = "torch::autograd::VariableType::addmm@libtorch_cpu.so forward:3@/env/site-packages/torch/linear.py "
	)
	for name, c := range map[string]struct {
		flows  []flow
		sites  []string
		advice string
	}{
		"several allocators under a call, and a call that uses its object": {
			[]flow{
				keeps("create" + inMPI + "PMPI_Type_vector" + inMPI + "step:10 main"),
				keeps("describe" + inMPI + "PMPI_Type_vector" + inMPI + "step:10 main"),
				{"optimize" + inMPI + "PMPI_Type_commit" + inMPI + "step:11 main", 20, 90000, false},
			},
			[]string{"step:10 MPI_Type_vector"}, "Call MPI_Type_free for each MPI_Type_vector",
		},
		"a maker that is small, in another function": {
			[]flow{
				{inPETSc + "KSPCreate@libpetsc.so.3 set_up:5 main", 20, 16, false},
				keeps(inPETSc + "KSPSolve@libpetsc.so.3 solve:9 main"),
			},
			[]string{"set_up:5 KSPCreate"}, "Call KSPDestroy",
		},
		"two objects through one allocator": {
			[]flow{
				keeps(inPETSc + "VecDuplicate@libpetsc.so.3 step:5 main"),
				keeps(inPETSc + "MatDuplicate@libpetsc.so.3 step:6 main"),
			},
			[]string{"step:5 VecDuplicate", "step:6 MatDuplicate"}, "Destroy for each",
		},
		"two lines at their own paces": {
			[]flow{keeps("step:5 main"), {"step:6 main", 50, 3000, false}}, []string{"step:5", "step:6"}, "Free what",
		},
		"the parts of one thing": {
			[]flow{keeps("step:5 main"), {"step:6 main", 20, 3000, false}}, []string{"step:5"}, "Free what",
		},
		"an object that keeps the one it is derived from": {
			[]flow{
				{"create" + inMPI + "PMPI_Type_vector" + inMPI + "step:6 main", 20, 20000, false},
				keeps("resize" + inMPI + "PMPI_Type_create_resized" + inMPI + "step:7 main"),
			},
			[]string{"step:7 MPI_Type_create_resized"}, "may be all that keeps them alive",
		},
		"a binding's own copy": {
			[]flow{
				keeps("split" + inMPI + "PMPI_Comm_split" + inMPI + viaMPI + "step:5@a.py"),
				{"copy" + inMPI + "PMPI_Comm_dup" + inMPI + viaMPI + "step:6@a.py", 20, 20000, false},
			},
			[]string{"step:5 MPI_Comm_split"}, "for each MPI_Comm_split",
		},
		"Python's own objects, in a function and in its caller": {
			[]flow{
				keeps("PyByteArray_Resize@python3.12 load:4@a.py work:9@a.py"),
				keeps("PyBytes_FromString@python3.12 work:10@a.py"),
			},
			[]string{"load:4", "work:10"}, "still refers",
		},
		"a function that only sounds like a wrapper": {
			[]flow{keeps("get_buffer:6 step:8 main")}, []string{"get_buffer:6"}, "Free what",
		},
		"a container": {
			[]flow{keeps("std::vector<int>::resize@libstdc++.so.6 step:8 main")},
			[]string{"step:8 std::vector<int>::resize"}, "fills a container",
		},
		"a wrapper by its name": {[]flow{keeps("xmalloc step:5 main")}, []string{"step:5"}, "Free what"},
		"a helper whose other caller frees": {
			[]flow{keeps("field:2@a.py check:8@a.py"), frees("field:2@a.py train:5@a.py")}, []string{"check:8"}, "",
		},
		"a function with two callers that both leak": {
			[]flow{keeps("step:5 north main"), keeps("step:5 south main")}, []string{"step:5"}, "Free what",
		},
		"arrays": {
			[]flow{keeps(inNumPy + "step:11@a.py"), frees(inNumPy + "step:10@a.py")},
			[]string{"step:11 new_array"}, "still refers to what this line makes",
		},
		"a graph that a tree of calls has made": {
			[]flow{keeps(inTorch + "loss:3@a.py train:9@a.py"), {inTorch + "train:10@a.py", 9, 4000, false}},
			[]string{"loss:3 forward"}, "autograd graphs",
		},
		"mpi4py": {
			[]flow{keeps("alloc" + inMPI + "PMPI_Comm_dup" + inMPI + viaMPI + "step:4@a.py")},
			[]string{"step:4 MPI_Comm_dup"}, "Call Comm.Free() (MPI_Comm_free)",
		},
		"a call that makes nothing": {
			[]flow{keeps("frag" + inMPI + "MPI_Start" + inMPI + "step:4 main")},
			[]string{"step:4 MPI_Start"}, "Open MPI 5.0.11 may be at fault",
		},
		"messages that nobody receives": {
			[]flow{keeps("frag" + inMPI + "opal_progress" + inMPI + "MPI_Irecv" + inMPI + "step:4 main")},
			[]string{"step:4 MPI_Irecv"}, "faster than they are received",
		},
		"another library's object, under a call whose own is released": {
			[]flow{
				keeps(inHDF5 + "H5Pcreate@libhdf5.so.310 nc_open@libnetcdf.so.19=4.9.0 step:4 main"),
				frees("new_NC@libnetcdf.so.19=4.9.0 nc_open@libnetcdf.so.19=4.9.0 step:4 main"),
			},
			[]string{"step:4 nc_open"}, "netCDF 4.9.0 or HDF5 1.14.6 may be at fault",
		},
		"the same where the file stays open": {
			[]flow{
				keeps(inHDF5 + "H5Pcreate@libhdf5.so.310 nc_open@libnetcdf.so.19=4.9.0 step:4 main"),
				{"new_NC@libnetcdf.so.19=4.9.0 nc_open@libnetcdf.so.19=4.9.0 step:4 main", 20, 16, false},
			},
			[]string{"step:4 nc_open"}, "Call nc_close for each nc_open",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := analyze(t, Options{}, heapOf(c.flows...))
			if got := sitesOf(r); !slices.Equal(got, c.sites) {
				t.Fatalf("got %q, want %q", got, c.sites)
			}
			f := r.Findings[0]
			blamesLibrary := strings.Contains(c.advice, "at fault")
			if !strings.Contains(f.Advice, c.advice) || f.SuspectsLibrary != blamesLibrary || f.OwnFrame != f.SiteFrame {
				t.Errorf("the library is suspected: %t; the advice is: %s", f.SuspectsLibrary, f.Advice)
			}
		})
	}
}

func TestARemarkOnAVersionIsOnlyForThatVersion(t *testing.T) {
	for version, want := range map[string]bool{"1.8.6": true, "5.0.11": false} {
		stack := "opal_free_list_grow@libopen-pal.so=" + version + " MPI_Send@libmpi.so.1 step main"
		advice := analyze(t, Options{}, heapOf(keeps(stack))).Findings[0].Advice
		if strings.Contains(advice, "1.8.7 mends") != want {
			t.Errorf("for %s: %s", version, advice)
		}
	}
}

func TestMyCodeOverridesWhereAFileIsInstalled(t *testing.T) {
	leak := keeps("refine:40@/opt/mesh/lib/libmesh.so mesh_adapt@/opt/mesh/lib/libmesh.so step:4 main")
	for want, patterns := range map[string][]string{"step:4 mesh_adapt": nil, "refine:40": {"libmesh"}} {
		if got := sitesOf(analyze(t, Options{MyCode: patterns}, heapOf(leak))); !slices.Equal(got, []string{want}) {
			t.Errorf("with %q, got %q", patterns, got)
		}
	}
}

func TestRanksWhoseHeaviestLinesDifferShareAFinding(t *testing.T) {
	rank := func(number string, first, second int64) *job {
		j := heapOf(flow{"step:5 main", 20, first, false}, flow{"step:6 main", 20, second, false})
		j.Environment = []string{"PMI_RANK=" + number}
		return j
	}
	r := analyze(t, Options{}, rank("0", 8000, 3000), rank("1", 3000, 8000))
	if len(r.Findings) != 1 || len(r.Findings[0].Ranks) != 2 {
		t.Errorf("got %q", sitesOf(r))
	}
}

func TestSuppressingTheMakersLineHidesWhatWasChargedToIt(t *testing.T) {
	const inMPI = "@libmpi.so.40 "
	j := heapOf(
		keeps("create"+inMPI+"PMPI_Type_vector"+inMPI+"step:10@a.py"),
		keeps("optimize"+inMPI+"PMPI_Type_commit"+inMPI+"step:11@a.py"))
	options := Options{Suppressions: []Suppression{{Pattern: "a.py:10"}}}
	if got := sitesOf(analyze(t, options, j)); len(got) > 0 {
		t.Errorf("got %q", got)
	}
}
