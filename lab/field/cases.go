package main

import "time"

// The starts of commands.
const (
	twoRanks     = " --oversubscribe --bind-to none --allow-run-as-root -np 2 "
	ranks        = "${openmpi5}/bin/mpirun" + twoRanks
	scienceRanks = "${science}/bin/mpirun" + twoRanks
	oldRanks     = "${openmpi-4.0.1}/bin/mpirun" + twoRanks
	debianRanks  = "/usr/bin/mpirun.openmpi" + twoRanks
	overUCX      = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=sm,self "

	python  = "${openmpi5}/bin/python "
	science = "${science}/bin/python "
	pytorch = "${pytorch}/bin/python "
)

// Environments.
const (
	jemalloc     = "LD_PRELOAD=/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"
	tcmalloc     = "LD_PRELOAD=/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4"
	mimalloc     = "LD_PRELOAD=/usr/lib/x86_64-linux-gnu/libmimalloc.so.2"
	insideSalloc = "SLURM_JOB_ID=9 SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_ID=4294967290"
)

// quickCases are those that CI runs. They need only what `make test` installs.
var quickCases = []string{
	"after-setup", "old-libc", "thirteen-bytes", "queue-tcmalloc", "memo-jemalloc", "mpi-wrapper", "error-path",
	"queue-twin", "mpi4py", "perl",
}

// table has every case. A case or a label is never changed to suit a report.
var table = []fieldCase{
	// Healthy real programs.
	{
		name: "lammps", command: debianRanks + "/usr/bin/lmp -in ./melt.lammps -var SECONDS ${seconds}", want: healthy,
		seconds: 12, isBusy: true,
	},
	{name: "gromacs", command: "./gromacs", want: healthy, seconds: 12, isBusy: true},
	{name: "hpcc", command: "./hpcc", want: healthy, isBusy: true},
	{name: "petsc", command: scienceRanks + "./petsc multigrid healthy", want: healthy},
	{name: "h5py", command: science + "./shards.py series healthy", want: healthy},
	{name: "mpi4py", command: ranks + python + "./halos.py exchange healthy", want: healthy},
	{name: "pytorch-ddp", command: pytorch + "./training.py ddp healthy", want: healthy, isBusy: true},
	{name: "scipy", command: science + "./solvers.py mixture healthy", want: healthy},
	{name: "pandas", command: science + "./frames.py summaries healthy", want: healthy},
	{name: "sqlite", command: "./filter sqlite", want: healthy},
	{name: "xz", command: "./filter xz", want: healthy},
	{name: "xmllint", command: "./filter xmllint", want: healthy},
	{name: "perl", command: "./filter perl", want: healthy},
	{name: "h5py-groups", command: scienceRanks + science + "./shards.py groups healthy", want: healthy, seconds: 25},
	{name: "import-torch", command: pytorch + "./import_torch.py", want: healthy, isBusy: true},

	// An innocent line is easy to blame.
	{name: "map-per-step", command: "./objects map-per-step faulty", marker: "map-per-step", seconds: 7, hasTwin: true},
	{name: "after-setup", command: "./heap after-setup faulty", marker: "after-setup", hasTwin: true},
	{
		name: "mpi-jemalloc", command: ranks + "./ranks fast faulty", environment: jemalloc, marker: "boundary",
		seconds: 60,
	},
	{
		name: "mpi-tcmalloc", command: ranks + "./ranks fast faulty", environment: tcmalloc, marker: "boundary",
		seconds: 60,
	},
	{name: "old-libc", command: "./heap-old-libc beside-temporary faulty", marker: "beside-temporary", hasTwin: true},
	{name: "mpi-slow", command: ranks + "./ranks slow faulty", marker: "slow", seconds: 30, hasTwin: true},
	{
		name: "torch-validation", command: pytorch + "./training.py validation faulty", marker: "torch-validation",
		isBusy: true, hasTwin: true,
	},
	{name: "torch-loss", command: pytorch + "./training.py summed-loss faulty", marker: "torch-loss", isBusy: true},

	// The verdict is easy to get wrong.
	{name: "batches", command: "./phases batches faulty", marker: "phases", seconds: 50, hasTwin: true},
	{name: "then-idle", command: "./phases then-idle faulty", marker: "phases", hasTwin: true},
	{name: "evicting-cache", command: "./phases evicting-cache healthy", want: healthy},
	{name: "mpi-rare", command: ranks + "./ranks rare faulty", marker: "rare", seconds: 40, hasTwin: true},
	{
		name: "mpi-flooded", command: ranks + overUCX + "./ranks flooded faulty", marker: "flooded", seconds: 16,
		advice: `faster than|unexpected messages`, hasTwin: true,
	},
	{name: "helpers", command: "./handles helpers faulty", seconds: 10, advice: `processes|children`, hasTwin: true},
	{name: "sockets", command: "./handles sockets faulty", advice: `socket`, hasTwin: true},
	{name: "pipes", command: "./handles pipes faulty", advice: `pipe`, hasTwin: true},
	{name: "io-uring", command: "./handles rings faulty", advice: `io_uring`, hasTwin: true},
	{name: "threads", command: "./handles threads faulty", advice: `join`, hasTwin: true},
	{name: "file-mappings", command: "./handles file-mappings faulty", advice: `max_map_count`, hasTwin: true},
	{
		name: "unreadable-child", command: "./parent ./unreadable beside-temporary faulty", hasCapabilities: true,
		want: doubt, marker: "beside-temporary", advice: `unreadable`,
	},
	{
		name: "salloc", command: "./srun ./heap beside-temporary faulty", environment: insideSalloc, seconds: 8,
		want: doubt, advice: `rank`,
	},
	{name: "merged", command: "./heap beside-temporary healthy", seconds: 8, want: unwatched},
	{
		name: "many-sites", command: "./many-sites mappings faulty", marker: "many-sites", seconds: 16, isBusy: true,
		reportLimit: 5 * time.Second,
	},

	// The user's line is far from the allocation, or the advice is easy to get wrong.
	{name: "numpy-history", command: python + "./arrays.py history faulty", marker: "numpy-history", hasTwin: true},
	{
		name: "mpi4py-requests", command: ranks + python + "./halos.py persistent faulty", marker: "requests",
		advice: `Request\.Free`, hasTwin: true,
	},
	{
		name: "petsc-garbage", command: scienceRanks + science + "./vectors.py garbage faulty", marker: "petsc-garbage",
		advice: `garbage_cleanup`, hasTwin: true,
	},
	{
		name: "petsc-solver", command: scienceRanks + "./petsc solver faulty", marker: "petsc-solver",
		advice: `KSPDestroy`, hasTwin: true,
	},
	{
		name: "mpi-datatype", command: ranks + "./swarm datatype faulty", marker: "datatype", advice: `MPI_Type_free`,
		hasTwin: true,
	},
	{name: "mpi-wrapper", command: ranks + "./ranks wrapper faulty", marker: "wrapper"},
	{
		name: "mpi-restarted-send", command: oldRanks + "./ranks-4.0.1 restarted-send faulty", marker: "restarted-send",
		advice: `4\.0\.1`, hasTwin: true,
	},
	{
		name: "netcdf-reopen", command: "./files reopen faulty", marker: "netcdf-reopen", advice: `netCDF.*4\.9`,
		hasTwin: true,
	},
	{
		name: "torch-shapes", command: pytorch + "./training.py changing-shapes faulty", marker: "torch-shapes",
		advice: `ONEDNN_PRIMITIVE_CACHE_CAPACITY`, isBusy: true, hasTwin: true,
		twinEnvironment: "ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 LRU_CACHE_CAPACITY=1",
	},
	{
		name: "h5py-metadata", command: science + "./shards.py metadata faulty", marker: "h5py-metadata",
		advice: `metadata cache`, seconds: 15, hasTwin: true,
	},

	// RDMA objects and limits.
	{
		name: "queue-pairs", command: "./verbs queue-pairs faulty", marker: "queue-pairs", advice: `ibv_destroy_qp`,
		needsRDMA: true, hasTwin: true,
	},
	{name: "shared-queues", command: "./verbs shared-queues faulty", marker: "shared-queues", needsRDMA: true},
	{name: "address-handles", command: "./verbs address-handles faulty", marker: "address-handles", needsRDMA: true},
	{name: "windows", command: "./verbs windows faulty", marker: "windows", needsRDMA: true},
	{name: "contexts", command: "./verbs contexts faulty", marker: "contexts", needsRDMA: true},
	{name: "verbs-objects", command: "./verbs each-object healthy", want: healthy, needsRDMA: true},
	{
		name: "fork-protection", command: "./verbs fork-protection faulty", want: hazard, marker: "fork-protection",
		advice: `max_map_count`, needsRDMA: true, hasTwin: true,
	},
	{name: "dmabuf", command: "./dmabuf descriptors faulty", marker: "dmabuf", advice: `open files`, hasTwin: true},

	// Leaks in C.
	{name: "thirteen-bytes", command: "./heap thirteen-bytes faulty", marker: "thirteen-bytes", hasTwin: true},
	{
		name: "thirteen-bytes-jemalloc", command: "./heap thirteen-bytes faulty", marker: "thirteen-bytes",
		environment: jemalloc,
	},
	{
		name: "thirteen-bytes-tcmalloc", command: "./heap thirteen-bytes faulty", marker: "thirteen-bytes",
		environment: tcmalloc,
	},
	{
		name: "thirteen-bytes-mimalloc", command: "./heap thirteen-bytes faulty", marker: "thirteen-bytes",
		environment: mimalloc,
	},
	{name: "error-path", command: "./heap error-path faulty", marker: "error-path"},
	{name: "error-path-static", command: "./heap-static error-path faulty", marker: "error-path"},
	{name: "growing-array", command: "./heap growing-array faulty", marker: "growing-array"},
	{name: "late-start", command: "./heap late-start faulty", marker: "late-start"},
	{name: "late-start-jemalloc", command: "./heap late-start faulty", marker: "late-start", environment: jemalloc},
	{name: "getline", command: "./heap getline faulty", marker: "getline"},
	{name: "two-leaks", command: "./heap two-leaks faulty", marker: "two-leaks"},
	{name: "queue", command: "./workers queue faulty", marker: "queue", hasTwin: true},
	{name: "queue-tcmalloc", command: "./workers queue faulty", marker: "queue", environment: tcmalloc},
	{name: "thread-scratch", command: "./workers thread-scratch faulty", marker: "thread-scratch"},
	{
		name: "thread-scratch-mimalloc", command: "./workers thread-scratch faulty", marker: "thread-scratch",
		environment: mimalloc,
	},
	{name: "forked-worker", command: "./workers forked faulty", marker: "forked-worker"},

	// Leaks in C++.
	{name: "cycle", command: "./objects cycle faulty", marker: "cycle"},
	{name: "cycle-mimalloc", command: "./objects cycle faulty", marker: "cycle", environment: mimalloc},
	{name: "memo", command: "./objects memo faulty", marker: "memo"},
	{name: "memo-jemalloc", command: "./objects memo faulty", marker: "memo", environment: jemalloc},
	{name: "exception", command: "./objects exception faulty", marker: "exception"},
	{name: "destructor", command: "./objects destructor faulty", marker: "destructor"},
	{name: "destructor-tcmalloc", command: "./objects destructor faulty", marker: "destructor", environment: tcmalloc},
	{name: "listeners", command: "./objects listeners faulty", marker: "listeners"},
	{name: "doubling", command: "./objects doubling faulty", marker: "doubling"},

	// Leaks in Fortran.
	{name: "fortran-pointer", command: "./model pointer faulty", marker: "fortran-pointer", hasTwin: true},
	{name: "fortran-list", command: "./model list faulty", marker: "fortran-list"},
	{name: "fortran-lapack", command: "./model lapack faulty", marker: "fortran-lapack"},
	{name: "fortran-netcdf", command: "./model netcdf faulty", marker: "fortran-netcdf"},
	{
		name: "fortran-communicator", command: ranks + "./coupler communicator faulty", marker: "fortran-communicator",
		hasTwin: true,
	},

	// Leaks in drivers of real libraries.
	{name: "lammps-variable", command: "./lammps variable faulty", marker: "lammps-variable", hasTwin: true},
	{name: "lammps-instance", command: "./lammps instances faulty", marker: "lammps-instance", hasTwin: true},
	{name: "petsc-product", command: scienceRanks + "./petsc product faulty", marker: "petsc-product"},
	{name: "hdf5-dataspace", command: "./files dataspaces faulty", marker: "hdf5-dataspace", hasTwin: true},
	{name: "sqlite-statement", command: "./libraries sqlite faulty", marker: "sqlite"},
	{name: "zlib", command: "./libraries zlib faulty", marker: "zlib"},
	{name: "fftw", command: "./libraries fftw faulty", marker: "fftw", hasTwin: true},
	{name: "libxml2", command: "./libraries libxml2 faulty", marker: "libxml2"},
	{name: "mpi-unwaited", command: ranks + "./ranks unwaited faulty", marker: "unwaited"},
	{name: "mpi-one-rank", command: ranks + "./ranks one-rank faulty", marker: "boundary"},

	// Leaks in Python.
	{name: "numpy-method-cache", command: python + "./arrays.py method-cache faulty", marker: "numpy-method-cache"},
	{
		name: "numpy-method-cache-jemalloc", command: python + "./arrays.py method-cache faulty",
		marker: "numpy-method-cache", environment: jemalloc,
	},
	{name: "numpy-traceback", command: python + "./arrays.py traceback faulty", marker: "numpy-traceback"},
	{name: "python-records", command: python + "./arrays.py records faulty", marker: "python-records", hasTwin: true},
	{name: "scipy-factors", command: science + "./solvers.py factors faulty", marker: "scipy-factors"},
	{name: "pandas-concat", command: science + "./frames.py concat faulty", marker: "pandas-concat"},
	{name: "torch-hook", command: pytorch + "./training.py hook faulty", marker: "torch-hook", isBusy: true},
}
