package report

import (
	"maps"
	"slices"
	"testing"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/analysis/synthetic"
)

const (
	hdf5Call  = " H5Oopen@libhdf5.so.310 read_step main"
	header    = "H5O__cache_deserialize@libhdf5.so.310 H5C_protect@libhdf5.so.310" + hdf5Call
	layout    = "H5O__layout_decode@libhdf5.so.310 H5O_msg_read_oh@libhdf5.so.310" + hdf5Call
	dataspace = "H5S_copy@libhdf5.so.310 H5Dget_space@libhdf5.so.310 read_step main"
	id        = "H5I_register@libhdf5.so.310" + hdf5Call
	primitive = "dnnl::impl::malloc@libtorch_cpu.so ideep::utils::computation_cache<int>::fetch@libtorch_cpu.so main"

	metadata   = "HDF5's metadata cache"
	primitives = "oneDNN's primitive cache"
)

// keeping returns a job in which each stack keeps 600 blocks of some size.
func keeping(sizes map[string]int64, environment ...string) *synthetic.Job {
	const seconds, blocks = 20.0, 600
	h := synthetic.NewHeap(seconds, 1)
	for _, stack := range slices.Sorted(maps.Keys(sizes)) {
		for i := range blocks {
			h.Block(stack, sizes[stack], seconds*float64(i)/blocks, synthetic.Never)
		}
	}
	j := h.Job()
	j.Environment = environment
	return j
}

func registering(count int, environment ...string) *synthetic.Job {
	j := &synthetic.Job{End: 20, Environment: environment}
	return j.Leaking("ofi_mr_cache_search@libfabric.so.1 exchange main", count)
}

func attached(j *synthetic.Job) *synthetic.Job {
	j.Attached = true
	return j
}

func TestACacheIsJudgedAgainstItsBound(t *testing.T) {
	const regions = "libfabric's registration cache"
	type sizes = map[string]int64
	for name, c := range map[string]struct {
		job   *synthetic.Job
		want  []string // each finding's verdict and cache
		words string
	}{
		"below it": {
			keeping(sizes{header: 8000, layout: 4000}), []string{"benign " + metadata},
			"ok no leak in what was sampled; solver.c:7 in read_step: HDF5's metadata cache is filling, below its bound",
		},
		"above what one file can have on disk": {
			keeping(sizes{header: 80000, layout: 40000}), []string{"undecided " + metadata}, "H5Pset_mdc_config",
		},
		"beside a leak in the same library": {
			keeping(sizes{header: 8000, dataspace: 2000}), []string{"leak ", "benign " + metadata}, "H5S_copy",
		},
		"beside a leak with the same allocating function": {
			keeping(sizes{"H5FL_malloc@libhdf5.so " + header: 8000, "H5FL_malloc@libhdf5.so " + dataspace: 2000}),
			[]string{"leak ", "benign " + metadata}, "H5S_copy",
		},
		"with a sliver of a leak": {
			keeping(sizes{"H5FL_malloc@libhdf5.so " + header: 200, "H5FL_malloc@libhdf5.so " + dataspace: 20000}),
			[]string{"leak "}, "H5S_copy",
		},
		"held by identifiers too small to be a finding": {
			keeping(sizes{header: 8000, layout: 4000, id: 16}), []string{"leak " + metadata}, "handles pile up",
		},
		"calling a library that leaks": {
			keeping(sizes{"ompi_datatype_create@libmpi.so.40 " + header: 8000}), []string{"leak "}, "ompi_datatype",
		},
		"with its start unseen": {
			attached(keeping(sizes{header: 8000})), []string{"undecided " + metadata}, "from the job's start",
		},
		"of large entries": {
			keeping(sizes{primitive: 100000}), []string{"benign " + primitives},
			"ONEDNN_PRIMITIVE_CACHE_CAPACITY=256 (not set in the job; default: 1024) and LRU_CACHE_CAPACITY=256",
		},
		"above what the job has set": {
			keeping(sizes{primitive: 8000}, "ONEDNN_PRIMITIVE_CACHE_CAPACITY=64", "LRU_CACHE_CAPACITY=64"),
			[]string{"undecided " + primitives}, "Its bound is 64 entries",
		},
		"regions below it":  {registering(500), []string{"undecided " + regions}, "never closed would look the same"},
		"regions above it":  {registering(1500), []string{"leak " + regions}, "in exchange"},
		"regions, no cache": {registering(500, "FI_MR_CACHE_MAX_COUNT=0"), []string{"leak " + regions}, "still in use"},
	} {
		t.Run(name, func(t *testing.T) {
			r := reportOn(t, c.job)
			var got []string
			for _, f := range shownFindings(r) {
				got = append(got, string(f.Verdict)+" "+f.Cache)
			}
			wantSame(t, "the findings", got, c.want)
			wantWords(t, render(t, TextOptions{}.Write, r), c.words)
		})
	}
}

func TestACachesTemporariesAreNotItsSize(t *testing.T) {
	const blocks, size = 600, 8000
	h := synthetic.NewHeap(20, 1)
	for i := range blocks {
		born := 20 * float64(i) / blocks
		h.Block(header, size, born, synthetic.Never)
		h.Block(layout, 50<<20, born, born+0.001)
	}
	r := reportOn(t, h.Job())
	if len(r.Findings) != 1 || r.Findings[0].Verdict != analyzer.Benign || r.Findings[0].Bytes > 2*blocks*size {
		t.Errorf("got %+v", r.Findings)
	}
}

func TestACacheIsOneFindingInAllRanks(t *testing.T) {
	r := reportOn(t,
		keeping(map[string]int64{header: 8000, layout: 4000}, "PMI_RANK=0"),
		keeping(map[string]int64{header: 4000, layout: 8000}, "PMI_RANK=1"))
	if len(r.Findings) != 1 || len(r.Findings[0].Ranks) != 2 || r.Triage[analyzer.KindHost] != analyzer.Grows {
		t.Fatalf("got %v and %+v", r.Triage, r.Findings)
	}
	wantWords(t, render(t, HTML, r), "is filling, below its bound", "Its bound is 32 MiB for each open file")
}
