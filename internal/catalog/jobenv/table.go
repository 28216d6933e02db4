package jobenv

// launcher is the variables by which a launcher tells a rank about itself.
type launcher struct {
	rank      string
	sizes     []string // the number of ranks in the job; the first that is set and fits is taken
	localRank string   // the rank within its node; only kept for whoever reads the trace
	onlyIf    string   // must be set too, if the rank's name is one that anything could use
}

// launchers are innermost first, and the first whose rank is set is taken:
// mpirun's children inherit the rank that Slurm gave its daemon.
var launchers = []launcher{
	// torchrun
	{rank: "RANK", sizes: []string{"WORLD_SIZE"}, localRank: "LOCAL_RANK", onlyIf: torchRunID},
	// DeepSpeed, and whatever else starts PyTorch's ranks itself, such as Kubernetes' training operators
	{rank: "RANK", sizes: []string{"WORLD_SIZE"}, localRank: "LOCAL_RANK", onlyIf: "MASTER_PORT"},
	// Open MPI
	{rank: openMPIRank, sizes: []string{"OMPI_COMM_WORLD_SIZE"}, localRank: "OMPI_COMM_WORLD_LOCAL_RANK"},
	// MVAPICH, under its old name and its new one
	{rank: "MV2_COMM_WORLD_RANK", sizes: []string{"MV2_COMM_WORLD_SIZE"}},
	{rank: "MVP_COMM_WORLD_RANK", sizes: []string{"MVP_COMM_WORLD_SIZE"}},
	// PMIx, as under srun --mpi=pmix
	{rank: "PMIX_RANK", sizes: slurmSizes},
	// PMI, as under the Hydra of MPICH and Intel MPI
	{rank: "PMI_RANK", sizes: []string{"PMI_SIZE"}, localRank: "MPI_LOCALRANKID"},
	{rank: "PMI_ID"},
	// Cray PALS
	{rank: "PALS_RANKID", localRank: "PALS_LOCAL_RANKID"},
	// Flux
	{rank: "FLUX_TASK_RANK", sizes: []string{"FLUX_JOB_SIZE"}, localRank: "FLUX_TASK_LOCAL_ID"},
	// An indexed Job of Kubernetes
	{rank: "JOB_COMPLETION_INDEX"},
	// srun
	{rank: slurmRank, sizes: slurmSizes, localRank: "SLURM_LOCALID"},
}

var slurmSizes = []string{"SLURM_STEP_NUM_TASKS", slurmTasks}

// slurmScriptSteps are the steps of salloc's shell and of a batch script. Slurm writes them unsigned or signed.
var slurmScriptSteps = map[string]string{
	"4294967290": "interactive", "-6": "interactive",
	"4294967291": "batch", "-5": "batch",
}

// jobVariables name a job, and the first that is set is taken.
var jobVariables = []string{
	// The schedulers come first, since theirs is the number that a user has.
	slurmJob, fluxJob, pbsJob, lsfJob,
	// The launchers.
	torchRunID, "OMPI_MCA_ess_base_jobid", pmixNamespace, "PALS_APID",
}

// The variables that the code knows by name.
const (
	fluxJob       = "FLUX_JOB_ID"
	lsfJob        = "LSB_JOBID"
	openMPIRank   = "OMPI_COMM_WORLD_RANK"
	pbsJob        = "PBS_JOBID"
	pmixNamespace = "PMIX_NAMESPACE"
	slurmJob      = "SLURM_JOB_ID"
	slurmRank     = "SLURM_PROCID"
	slurmStep     = "SLURM_STEP_ID"
	slurmTasks    = "SLURM_NTASKS"
	torchRunID    = "TORCHELASTIC_RUN_ID"

	// slurmBatchEntry is a whole entry, which sbatch gives to a job's script.
	slurmBatchEntry = "ENVIRONMENT=BATCH"
)

// role is what a program does to start ranks.
type role int

const (
	// startsHere is a launcher from which the ranks on its own node descend.
	startsHere role = iota + 1
	// startsElsewhere is a launcher that has a daemon start all the ranks.
	startsElsewhere
	// daemon is what a launcher starts on each node.
	daemon
)

// programs are those that start ranks, by their names up to the first dot, as in mpiexec.hydra.
var programs = map[string]role{
	"mpirun":     startsHere,
	"mpiexec":    startsHere,
	"mpirun_rsh": startsHere,
	"prterun":    startsHere,
	"orterun":    startsHere,

	"srun":  startsElsewhere,
	"aprun": startsElsewhere,
	"jsrun": startsElsewhere,

	"prte":               daemon,
	"prted":              daemon,
	"orted":              daemon,
	"hydra_pmi_proxy":    daemon,
	"hydra_bstrap_proxy": daemon,
	"mpispawn":           daemon,
}

// The launchers' options, without their dashes. Of those that count nothing,
// only the ones whose values could pass for a program need be here.
var (
	rankOptions    = []string{"n", "np", "ntasks"}
	nodeOptions    = []string{"nodes"} // and srun's N
	perNodeOptions = []string{"ntasks-per-node"}

	optionsWithOneValue = []string{
		// srun
		"J", "job-name", "p", "partition", "A", "account", "C", "constraint", "w", "nodelist", "comment", "qos",
		"prolog", "epilog", "task-prolog", "task-epilog",
		// Open MPI and Hydra
		"x", "H", "host", "hosts", "map-by", "bind-to", "rank-by",
		"launcher", "bootstrap", "launcher-exec", "bootstrap-exec",
	}
	optionsWithTwoValues = []string{"mca", "gmca", "omca", "prtemca", "pmixmca", "env", "genv"}
	// With one of these, a launcher starts nothing.
	queryOptions = []string{"V", "version", "help"}
)
