package stacks

import (
	"cmp"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// framesFrom takes "function@module" for a library's frame, and a bare function for the user's.
func framesFrom(stack string) (frames []Frame) {
	for name := range strings.FieldsSeq(stack) {
		function, module, _ := strings.Cut(name, "@")
		line := trace.Line{Function: function}
		if module == "" {
			line = trace.Line{Function: function, File: "/src/solver.c", Number: 7}
		}
		location := ledger.Location{Lines: []trace.Line{line}}
		frames = append(frames, source{Location: location, module: trace.Module{Name: cmp.Or(module, "solver")}}.frames(nil)...)
	}
	return frames
}

func TestWhoseFrameIsWhich(t *testing.T) {
	for _, c := range []struct {
		kind      trace.Kind
		stack     string
		own, site int
		owner     string
	}{
		{trace.KindMR, "", -1, -1, ""},
		{trace.KindMR, "ibv_reg_mr@libibverbs.so.1 pin main", 1, 1, "solver"},
		{trace.KindMR, "ibv_reg_mr@libibverbs.so.1 a@libucp.so.0 MPI_Send@libmpi.so.40 halo main", 3, 3, "UCX"},
		{trace.KindMR, "ibv_reg_mr@libibverbs.so.1 progress@libucp.so.0 start_thread@libc.so.6", -1, -1, "UCX"},
		{trace.KindHost, "brk@libc.so.6 malloc@libc.so.6 keep main", 2, 2, "solver"},
		{trace.KindHost, "brk@libc.so.6 malloc@libc.so.6 a@libucp.so.0 halo main", 3, 2, "UCX"},
		{trace.KindCUDADevice, "cuMemAlloc@libcuda.so.1 @solver cudaMalloc@solver step main", 3, 3, "solver"},
		{trace.KindCUDADevice, "cuMemAlloc@libcuda.so.1 _PyEval_EvalFrameDefault@python3.12 main", -1, -1, "Python"},
	} {
		info := Classify(c.kind, framesFrom(c.stack))
		if info.Own != c.own || info.Allocation != c.site || info.Owner != c.owner {
			t.Errorf("%q: own %d, site %d, owner %q", c.stack, info.Own, info.Allocation, info.Owner)
		}
	}
}

func TestTheMemoryOfUCXsQueuesIsNotInItsCache(t *testing.T) {
	frames := framesFrom("mlx5dv_devx_umem_reg@libmlx5.so.1 uct_ib_mlx5_devx_create_qp@libuct_ib.so.0 ucp_ep_create@libucp.so.0 main")
	if store := Classify(trace.KindMR, frames).Store; store == nil || !strings.Contains(store.Advice, "endpoints") {
		t.Errorf("got %+v", store)
	}
}

func TestWhichStacksBelongTogether(t *testing.T) {
	classify := func(stack string) *Info {
		return Classify(trace.KindMR, framesFrom("ibv_reg_mr@libibverbs.so.1 "+stack))
	}
	first := classify("eager@libucp.so.0 halo north")
	if otherPath := classify("rendezvous@libucp.so.0 halo north"); otherPath.Key != first.Key {
		t.Error("the path through a library changes the key")
	}
	if caller := classify("eager@libucp.so.0 halo south"); caller.Key == first.Key || caller.Cause != first.Cause {
		t.Error("another caller should have the same cause and another key")
	}
	if site := classify("eager@libucp.so.0 gather north"); site.Cause == first.Cause || site.ProbeKey != first.ProbeKey {
		t.Error("another site should have the same call and another cause")
	}
}
