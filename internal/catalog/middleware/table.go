package middleware

import (
	"regexp"

	"github.com/mrtrace/mrtrace/internal/trace"
)

// The kinds that several stores have.
var (
	regions  = []trace.Kind{trace.KindMR}
	imports  = []trace.Kind{trace.KindCUDAIPC}
	host     = []trace.Kind{trace.KindHost, trace.KindHeap}
	onDevice = []trace.Kind{trace.KindCUDADevice, trace.KindCUDAVMM}
	anyPool  = []trace.Kind{trace.KindMR, trace.KindHost, trace.KindHeap, trace.KindCUDAPinned, trace.KindCUDADevice}
)

// OwnLibrary starts the file name of the library that mrtrace preloads.
const OwnLibrary = "libmrtrace"

// plainVersion finds a string that ends with a version of three numbers.
var plainVersion = regexp.MustCompile(`(\d\.\d{1,2}\.\d{1,2})(?:(?:rc|a|amzn)[\d.]+)?\x00`)

// libraries are tried in order: Open MPI's libmpi is known by its soname before any other is.
// The package's comment shows how to add a row, and Library, Store and Setting explain the fields.
var libraries = []Library{
	{
		Name:        "UCX",
		Hooks:       true,
		IsTransport: true,
		modules:     []string{"libucp", "libuct", "libucs", "libucm", "libucc"},
		functions:   []string{"ucp_", "uct_", "ucs_", "ucm_"},
		versionIn:   "libucp",
		version:     plainVersion,
		stores: []Store{
			{
				kinds:     anyPool,
				functions: []string{"ucs_mpool_grow"},
				isPool:    true,
				Advice:    "One of UCX's memory pools grows, which it does when its items don't come back.",
			},
			{
				kinds:     regions,
				functions: []string{"mlx5dv_devx_umem_reg"},
				Advice: "UCX registers this memory for its own queues, outside its cache. " +
					"Look for endpoints, workers or communicators that are made and never destroyed.",
			},
			{
				kinds:     regions,
				functions: []string{"ucp_mem_map"},
				Lazy:      true,
				Advice: "UCX was asked to map this memory, as for an MPI window. " +
					"Free each window, or call ucp_mem_unmap for each ucp_mem_map. " +
					"After that its cache still keeps a region until the buffer is freed, " +
					"so reuse the buffers or bound the cache.",
				settings: ucxMappingSettings,
			},
			{
				kinds: regions,
				Lazy:  true,
				Advice: "UCX's registration cache keeps a region until its buffer is freed. " +
					"Reuse or free the buffers, or bound the cache.",
				settings: ucxCacheSettings,
			},
			{
				kinds:  imports,
				Lazy:   true,
				Advice: "UCX's CUDA IPC cache keeps peers' buffers open. Reuse the buffers, or bound it for each peer.",
				settings: []Setting{
					{Name: "UCX_CUDA_IPC_CACHE_MAX_SIZE", Value: "{size}", Default: "no limit", from: "1.21"},
					{Name: "UCX_CUDA_IPC_CACHE_MAX_REGIONS", Value: "{count}", Default: "no limit", from: "1.21"},
					{Name: "UCX_CUDA_IPC_CACHE", Value: "n", Default: "y", before: "1.21"},
				},
			},
			{
				kinds:  []trace.Kind{trace.KindGDR},
				Lazy:   true,
				Advice: "UCX caches gdrcopy's pins. Reuse or free the buffers, or turn the cache off.",
				settings: []Setting{
					{Name: "UCX_GDR_COPY_RCACHE", Value: "n", Default: "yes", before: "1.16"},
					{Name: "UCX_GDR_COPY_RCACHE", Value: "n", Default: "yes", from: "1.18"},
				},
			},
		},
	},
	{
		Name:        "libfabric",
		Hooks:       true,
		IsTransport: true,
		modules:     []string{"libfabric"},
		functions:   []string{"ofi_", "vrb_"},
		versionIn:   "libfabric",
		version:     plainVersion,
		stores: []Store{
			{
				kinds:     anyPool,
				functions: []string{"ofi_bufpool_grow"},
				isPool:    true,
				Advice:    "One of libfabric's buffer pools grows, as it does when completions are never read.",
			},
			{
				kinds:     regions,
				functions: []string{"efa_"},
				Lazy:      true,
				Advice: "Close each fi_mr that the program opens. " +
					"If the EFA provider's cache holds them, reuse or free the buffers, or bound the cache.",
				settings: []Setting{
					{Name: "FI_EFA_MR_MAX_CACHED_SIZE", Value: "{bytes}", Default: "90% of the device's limit"},
					{Name: "FI_EFA_MR_MAX_CACHED_COUNT", Value: "{count}", Default: "90% of the device's limit"},
				},
			},
			libfabricRegionCache,
			libfabricImportCache,
			{kinds: regions, Lazy: true, Advice: libfabricRegionAdvice, settings: libfabricRegionSettings},
			{kinds: imports, Lazy: true, Advice: libfabricImportAdvice, settings: libfabricImportSettings},
		},
	},
	{
		Name:        "Open MPI",
		Hooks:       true,
		IsTransport: true,
		modules:     []string{"libopen-pal", "libopen-rte", "libmca_", "mca_", "libmpi.so.40", "libmpi.so.20"},
		functions:   []string{"ompi_", "opal_", "mca_"},
		versionIn:   "lib",
		version:     plainVersion,
		faults:      map[string]string{"1.8.6": "It loses a request in each blocking call; 1.8.7 mends that."},
		stores: []Store{
			{
				kinds:     anyPool,
				functions: freeListFunctions,
				isPool:    true,
				Advice:    freeListAdvice,
			},
			{
				kinds: regions,
				Lazy:  true,
				Advice: "Open MPI's registration cache has no limit. " +
					"Reuse or free the buffers, or turn the cache off.",
				settings: []Setting{{Name: "OMPI_MCA_mpi_leave_pinned", Value: "0", Default: "automatic"}},
			},
			{
				kinds: imports,
				Lazy:  true,
				Advice: "Open MPI's rgpusm cache keeps peers' buffers open. " +
					"Reuse the buffers, or have each closed after its transfer. " +
					"(OMPI_MCA_rcache_rgpusm_rcache_size_limit is meant to bound the cache, " +
					"but Open MPI 5.0.11 ignores it.)",
				settings: []Setting{{Name: "OMPI_MCA_rcache_rgpusm_leave_pinned", Value: "0", Default: "on"}},
			},
		},
	},
	{
		Name:        "MPI",
		IsTransport: true,
		modules: []string{
			"libmpi.", "libmpi_", "libmpi-", "libmpich", "libmpifort", "libmpicxx", "liboshmem", "libpmix",
		},
		functions: []string{"MPI_", "PMPI_", "MPID", "MPIR_"},
		// Open MPI's libmpi had other sonames before version 2.
		stores: []Store{{kinds: host, functions: freeListFunctions, isPool: true, Advice: freeListAdvice}},
	},
	{
		Name:        "NCCL",
		IsTransport: true,
		modules:     []string{"libnccl"},
		functions:   []string{"ncclIb", "ncclCu", "ncclComm", "ncclProxy"},
		versionIn:   "libnccl.",
		version:     regexp.MustCompile(`NCCL version (\d+\.\d+\.\d+)`),
		stores: []Store{
			{
				kinds: regions,
				Advice: "NCCL keeps a registration for each communicator's buffers and each registered user " +
					"buffer. Destroy each communicator, call ncclCommDeregister for each ncclCommRegister, " +
					"or turn user-buffer registration off.",
				settings: []Setting{
					{Name: "NCCL_LOCAL_REGISTER", Value: "0", Default: "1", from: "2.19"},
					{Name: "NCCL_GRAPH_REGISTER", Value: "0", Default: "1", from: "2.19"},
				},
			},
			{
				kinds: []trace.Kind{
					trace.KindCUDAPinned, trace.KindCUDADevice, trace.KindCUDAVMM, trace.KindCUDAIPC,
					trace.KindHost, trace.KindHeap,
				},
				Advice: "NCCL allocates buffers for each communicator and peer. " +
					"Reuse the communicators, or destroy each with ncclCommDestroy.",
			},
		},
	},
	{
		Name:      "PyTorch",
		modules:   []string{"libc10", "libtorch"},
		functions: []string{"c10::", "torch::"},
		versionIn: "libtorch_cpu",
		version:   regexp.MustCompile(`TORCH_VERSION\x00+(\d+\.\d+\.\d+)`),
		stores: []Store{
			primitiveCache, // which can be linked into it
			{
				kinds: onDevice,
				Advice: "PyTorch's caching allocator grows. If torch.cuda.memory_allocated() grows too, " +
					"tensors are being kept. If not, sizes vary and the cache fragments: " +
					"torch.cuda.empty_cache() gives that back with no restart.",
				settings: []Setting{
					{Name: "PYTORCH_ALLOC_CONF", Value: expandable, Default: "fixed segments", from: "2.9"},
					{Name: "PYTORCH_CUDA_ALLOC_CONF", Value: expandable, Default: "fixed segments", before: "2.9"},
				},
			},
			{
				kinds: []trace.Kind{trace.KindCUDAPinned},
				Advice: "PyTorch's pinned-memory cache rounds sizes up to a power of two and keeps what is " +
					"freed. Look for pinned tensors that are kept, or use pin_memory=False.",
			},
		},
	},
	{
		Name:      "oneDNN",
		modules:   []string{"libdnnl"},
		functions: []string{"dnnl::", "dnnl_", "ideep::"},
		stores:    []Store{primitiveCache},
	},
	{
		Name:      "HDF5",
		modules:   []string{"libhdf5"},
		versionIn: "libhdf5",
		version:   regexp.MustCompile(`HDF5 library version: (\d+\.\d+\.\d+)`),
		stores:    []Store{hdf5MetadataCache, hdf5ChunkCache},
	},
	{
		Name:      "netCDF",
		modules:   []string{"libnetcdf"},
		versionIn: "libnetcdf.",
		version:   regexp.MustCompile(`(\d\.\d+\.\d+)[-.\w]* of [A-Z][a-z]{2} `),
	},
	{
		Name:      "PETSc",
		modules:   []string{"libpetsc"},
		versionIn: "libpetsc",
		version:   regexp.MustCompile(`\x00v(3\.\d+\.\d+)[-\x00]`),
	},
	{Name: "CUDA", Role: Conduit, modules: []string{"libcuda.", "libcudart", "libgdrapi"}},
	{Name: "rdma-core", Role: Conduit, modules: []string{"libibverbs", "libmlx5", "librdmacm", "libefa", "librxe"}},
	{
		Name: System,
		Role: Conduit,
		modules: []string{
			"libc.so", "libc-2", "libpthread", "ld-linux", "ld-2", "libdl.", "libdl-", "[vdso]",
			"libstdc++", "libc++", "libgomp", "libomp", "libgfortran",
			"libjemalloc", "libtcmalloc", "libtbbmalloc", "libmimalloc", "libasan", OwnLibrary,
		},
		functions: []string{
			"std::", "__gnu_cxx::", "operator new", "_gfortran_", "__libc_", "_int_malloc", "sysmalloc",
		},
	},
	{Name: Headers, Role: Conduit},
	{Name: Python, Role: Interpreter, modules: []string{"python", "libpython", "libffi"}},
	{Name: "Julia", Role: Interpreter, modules: []string{"libjulia"}},
	{Name: "Java", Role: Interpreter, modules: []string{"libjvm", "libjli"}},
	{Name: "R", Role: Interpreter, modules: []string{"libR.so"}},
}

const expandable = "expandable_segments:True"

// ucxCacheSettings bound UCX's registration cache.
var ucxCacheSettings = []Setting{
	{Name: "UCX_RCACHE_MAX_SIZE", Value: "{size}", Default: "no limit", from: "1.16"},
	{Name: "UCX_RCACHE_MAX_REGIONS", Value: "{count}", Default: "no limit", from: "1.16"},
	{Name: "UCX_IB_RCACHE_MAX_SIZE", Value: "{size}", Default: "no limit", from: "1.11", before: "1.16"},
	{Name: "UCX_IB_RCACHE_MAX_REGIONS", Value: "{count}", Default: "no limit", from: "1.11", before: "1.16"},
	{Name: "UCX_IB_REG_METHODS", Value: "direct", Default: "rcache first", before: "1.11"},
}

// ucxMappingSettings are those that also hold for ucp_mem_map. In 1.14 and 1.15 none does.
var ucxMappingSettings = []Setting{
	ucxCacheSettings[0], ucxCacheSettings[1],
	{Name: "UCX_IB_RCACHE_MAX_SIZE", Value: "{size}", Default: "no limit", from: "1.11", before: "1.14"},
	{Name: "UCX_IB_RCACHE_MAX_REGIONS", Value: "{count}", Default: "no limit", from: "1.11", before: "1.14"},
	ucxCacheSettings[4],
}

// freeListFunctions are where Open MPI's free lists grow.
var freeListFunctions = []string{"ompi_free_list_grow", "opal_free_list_grow"}

const freeListAdvice = "One of Open MPI's free lists grows, which it does when its items don't come back."

// progressFunctions are where a transport takes in what has arrived.
var progressFunctions = []string{
	"opal_progress", "ucp_worker_progress", "fi_cq_read", "ofi_cq_progress", "MPIDI_progress", "MPID_Progress",
	"MPIDI_CH3I_Progress",
}

// IsProgress reports whether a function takes in messages, whichever call of the user's it runs under.
func IsProgress(function string) bool { return hasAnyPrefix(function, progressFunctions) }

// relatedSettings are prefixes of more variables that a trace keeps, for whoever reads it.
var relatedSettings = []string{
	"UCX_RCACHE_", "UCX_IB_RCACHE_", "UCX_IB_REG_METHODS", "UCX_MEMTYPE_CACHE",
	"OMPI_MCA_mpi_leave_pinned", "OMPI_MCA_rcache_", "OMPI_MCA_btl_smcuda_use_cuda_ipc", "OMPI_MCA_osc_rdma_max_attach",
	"FI_MR_CACHE_", "FI_MR_CUDA_CACHE_", "FI_EFA_MR_",
	"NCCL_DMABUF_ENABLE", "NCCL_CUMEM_",
}

// graphFunctions allocate the nodes of PyTorch's autograd graphs, and not the data of tensors.
var graphFunctions = []string{
	"torch::autograd::VariableType::", "torch::autograd::generated::", "torch::autograd::SavedVariable",
	"torch::autograd::Node", "torch::autograd::Edge",
}

// MakesGraph reports whether what a function allocates is part of an autograd graph.
func MakesGraph(function string) bool {
	return hasAnyPrefix(withoutResultType(function), graphFunctions)
}
