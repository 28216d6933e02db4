package e2e

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// The sizes of the blocks that unharmed.h, own-new.cpp and loads-plugins.c name.
const (
	freedByChildren = 1000001 + iota
	keptByChild
	keptByThread
	keptByHandler
	keptAfterThrow
	keptAfterRealloc
	keptByCoroutine
	keptUnderWrongRules

	keptByPlugin     = 1000011
	keptByHost       = 1000012
	freedUnseen      = 30009
	freedDuringPause = 300010

	pausedBlocks = 100 // how many have that size
)

// sampledBlock is one block in a trace.
type sampledBlock struct {
	process   trace.ID
	isFreed   bool
	functions []string // of its stack
	end       trace.StackEnd
}

// blocksBySize returns the blocks that have been written so far.
func (c *child) blocksBySize() map[uint64][]*sampledBlock {
	type key struct {
		process trace.ID
		address uint64
	}
	bySize := map[uint64][]*sampledBlock{}
	latest := map[key]*sampledBlock{}
	book := ledger.New()
	for _, record := range testenv.Records(c.t, must(os.ReadFile(c.trace))) {
		must(0, book.Apply(record))
	}
	for _, event := range records[trace.Event](c.trace) {
		if event.Kind != trace.KindHeap {
			continue
		}
		at := key{event.Process, event.Handle}
		if earlier := latest[at]; earlier != nil {
			earlier.isFreed = true
		}
		if event.Op != trace.OpAcquire {
			continue
		}
		stack := book.Stacks[event.Stack]
		block := &sampledBlock{process: event.Process, end: stack.End}
		for _, location := range stack.Locations {
			for _, line := range book.Locations[location].Lines {
				block.functions = append(block.functions, line.Function)
			}
		}
		latest[at] = block
		bySize[event.Length] = append(bySize[event.Length], block)
	}
	return bySize
}

// wantKept checks that there are so many blocks, none of them freed, and that their stacks end in a certain way.
func wantKept(t *testing.T, what string, blocks []*sampledBlock, count int, end trace.StackEnd) {
	t.Helper()
	if len(blocks) != count {
		t.Fatalf("there are %d blocks %s, want %d", len(blocks), what, count)
	}
	for _, block := range blocks {
		if block.isFreed || block.end != end {
			t.Errorf("the block %s is %+v", what, *block)
		}
	}
}

func wantFreed(t *testing.T, what string, blocks []*sampledBlock) {
	t.Helper()
	if slices.ContainsFunc(blocks, func(block *sampledBlock) bool { return !block.isFreed }) {
		t.Errorf("a block %s has stayed", what)
	}
}

func wantCaller(t *testing.T, block *sampledBlock, function string) {
	t.Helper()
	if !slices.ContainsFunc(block.functions, func(name string) bool { return strings.HasPrefix(name, function) }) {
		t.Errorf("%s is not in %q", function, block.functions)
	}
}

// runBesideUntraced wants the same of a job with the library and without, and returns its blocks.
func runBesideUntraced(job *child, args []string) map[uint64][]*sampledBlock {
	t := job.t
	t.Helper()
	// mrtrace has a standard error of its own.
	joined := slices.Concat([]string{"sh", "-c", `exec "$@" 2>&1`, "sh"}, args)
	job.Args = append(job.Args, joined...)
	want := command(t, joined...).run(0)
	if got := job.run(0); got != want {
		t.Errorf("alone:\n%s\ntraced:\n%s", want, got)
	}
	return job.blocksBySize()
}

func TestTheLibraryDoesNoHarm(t *testing.T) {
	for _, allocator := range []string{"", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"} {
		t.Run("LD_PRELOAD="+allocator, func(t *testing.T) {
			t.Parallel()
			if !exists(filepath.Join(testenv.Libraries, allocator)) {
				testenv.Skip(t, allocator+" is not installed; `make test` installs it")
			}
			wantNoHarm(t, allocator)
		})
	}
}

func wantNoHarm(t *testing.T, allocator string) {
	args := []string{
		"env", "LD_PRELOAD=" + allocator, fixture("unharmed"),
		"forks", "threads", "cancellation", "signals", "errors", "coroutines", "limits", "unseen",
	}
	canThrow := allocator != "libmimalloc.so.2" // which aborts
	if canThrow {
		args = append(args, "exceptions")
	}
	blocks := runBesideUntraced(traced(t, "--"), args)

	wantKept(t, "that children freed", blocks[freedByChildren], 1, trace.StackWhole)
	wantKept(t, "of the two children", blocks[keptByChild], 2, trace.StackWhole)
	wantKept(t, "of a thread", blocks[keptByThread], 1, trace.StackWhole)
	wantKept(t, "of a signal handler", blocks[keptByHandler], 1, trace.StackWhole)
	wantCaller(t, blocks[keptByHandler][0], "signals")
	wantKept(t, "that realloc failed on", blocks[keptAfterRealloc], 1, trace.StackWhole)
	endOfCoroutine := map[string]trace.StackEnd{"x86_64": trace.StackNoUnwindInfo, "aarch64": trace.StackWhole}[testenv.Machine]
	wantKept(t, "of a coroutine", blocks[keptByCoroutine], 1, endOfCoroutine)
	wantKept(t, "under wrong rules", blocks[keptUnderWrongRules], 2, trace.StackUnreadable)
	// The tracer may leave this block out, but only once it has seen it freed.
	wantFreed(t, "freed unseen", blocks[freedUnseen])
	if canThrow {
		wantKept(t, "after bad_alloc", blocks[keptAfterThrow], 1, trace.StackWhole)
	}
}

func TestChildrenAreToldApartOnAKernelThatCannotWipeMemory(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "job.mrt")
	job := command(t, fixture("unharmed"), "without-wiping", fixture("mrtrace"), "run", "-o", path, "--")
	job.trace = path
	blocks := runBesideUntraced(job, []string{fixture("unharmed"), "forks", "limits"})
	wantKept(t, "that children freed", blocks[freedByChildren], 1, trace.StackWhole)
	// The child of a raw clone only forwards.
	wantKept(t, "of the forked child", blocks[keptByChild], 1, trace.StackWhole)
	if blocks[keptByChild][0].process == blocks[freedByChildren][0].process {
		t.Error("the child's block is charged to its parent")
	}
}

func TestAJobKeepsItsOwnOperatorNew(t *testing.T) {
	t.Parallel()
	blocks := runBesideUntraced(traced(t, "--"), []string{
		"sh", "-c", `"$1" && "$2" "$3" && "$2" "$4"`, "sh",
		fixture("own-new"), fixture("loads-plugins"), fixture("libown-new.so"), fixture("libplain-new.so"),
	})
	wantKept(t, "of the program and the two plugins", blocks[keptByPlugin], 3, trace.StackWhole)
	for _, block := range blocks[keptByPlugin] {
		wantCaller(t, block, "use_new")
	}
}

// Before glibc 2.35, the library finds a frame's file in the loader's list.
func TestStacksAreWholeWithGlibc217(t *testing.T) {
	t.Parallel()
	sysroot := testenv.Sysroot(t, testenv.OldestSysroot)
	libraries := filepath.Join(sysroot, "lib64")
	folder := t.TempDir()
	compile := func(name, source string, flags ...string) string {
		path := filepath.Join(folder, name)
		common := []string{"-g", "--sysroot", sysroot, "-B", filepath.Join(sysroot, "usr", "lib64"), "-o", path, source}
		testenv.Output(t, "gcc", append(common, flags...)...)
		return path
	}
	source := filepath.Join(folder, "plugin.c")
	text := "#include <stdlib.h>\nvoid *kept;\nvoid use_new(void) { kept = malloc(" + strconv.Itoa(keptByPlugin) + "); }"
	must(0, os.WriteFile(source, []byte(text), 0o600))
	plugin := compile("plugin.so", source, "-shared", "-fPIC")
	host := compile("host", filepath.Join(testenv.Root(), "fixtures", "workloads", "loads-plugins.c"), "-no-pie", "-ldl",
		"-Wl,--dynamic-linker,"+filepath.Join(libraries, testenv.Loader),
		"-Wl,--disable-new-dtags,-rpath,"+libraries)

	blocks := runBesideUntraced(traced(t, "--"), []string{host, plugin})
	wantKept(t, "of the program", blocks[keptByHost], 1, trace.StackWhole)
	wantKept(t, "of the plugin", blocks[keptByPlugin], 1, trace.StackWhole)
	wantCaller(t, blocks[keptByPlugin][0], "use_new")
	wantCaller(t, blocks[keptByPlugin][0], "main")
}

// pausedJob returns once the tracer has the blocks that the job is about to free.
func pausedJob(t *testing.T) *child {
	job := traced(t, fixture("unharmed"), "paused").start()
	job.line()
	job.awaitBlocks(pausedBlocks, freedDuringPause)
	return job
}

func TestAStoppedTracerLosesNoReleaseAndCountsTheRest(t *testing.T) {
	t.Parallel()
	job := pausedJob(t)
	job.pause()
	job.send("\n")
	wantText(t, job.line(), "freed")
	job.resume()
	job.send("\n")
	wantText(t, job.finish(0), "done")

	wantFreed(t, "freed during the pause", job.blocksBySize()[freedDuringPause])
	hasLostSamples := func(loss trace.Loss) bool { return loss.Samples > 0 }
	if !slices.ContainsFunc(records[trace.Loss](job.trace), hasLostSamples) {
		t.Error("no sample is counted as lost")
	}
}

func TestASampledJobOutlivesItsTracer(t *testing.T) {
	t.Parallel()
	job := pausedJob(t)
	must(0, job.Process.Signal(syscall.SIGKILL))
	eventually(t, "the tracer's end", func() bool { return state(job.Process.Pid) == "Z" })
	job.send("\n\n")
	const killed = -1
	if got := job.finish(killed); got != "freed\ndone\n" {
		t.Errorf("the job printed %q", got)
	}
}

func TestABlockOfUCXsAllocatorIsDeletedThere(t *testing.T) {
	t.Parallel()
	bench := newExecBench(t)
	bench.prepare(`c++ -O2 $SOURCES/ucx-allocator.cpp -o program -I$CONDA/include -L$CONDA/lib \
		-Wl,--no-as-needed,--allow-shlib-undefined,-z,now,-rpath,$CONDA/lib -lucs -lucm`)
	bench.compare(nil, []string{"env", "UCX_MEM_MMAP_HOOK_MODE=reloc", "./program"})
}

// The vDSO of gVisor is linked at this address, and the loader leaves its dynamic section as it is.
func TestAFileMayBeLinkedAtANegativeAddress(t *testing.T) {
	t.Parallel()
	bench := newExecBench(t)
	bench.prepare(`echo 'int unused;' | cc -xc - -shared -nostdlib -Wl,-Ttext-segment=0xffffffffff700000 -o high.so`)
	makeDynamicSectionReadOnly(filepath.Join(bench.folder, "high.so"))
	log := bench.compare(nil, shellJob("LD_PRELOAD=./high.so $STARTS show log it"))
	wantLogged(t, log, "it", "")
}

func makeDynamicSectionReadOnly(path string) {
	contents := must(os.ReadFile(path))
	var header elf.Header64
	must(binary.Decode(contents, binary.LittleEndian, &header))
	for i := range header.Phnum {
		place := contents[header.Phoff+uint64(i*header.Phentsize):]
		var segment elf.Prog64
		must(binary.Decode(place, binary.LittleEndian, &segment))
		if elf.ProgType(segment.Type) == elf.PT_DYNAMIC {
			segment.Flags = uint32(elf.PF_R)
			must(binary.Encode(place, binary.LittleEndian, segment))
		}
	}
	must(0, os.WriteFile(path, contents, 0o755))
}

// Only a program with its own malloc can have a second thread by then.
func TestTwoThreadsMayMakeTheLibrarysFirstCall(t *testing.T) {
	t.Parallel()
	bench := newExecBench(t)
	bench.prepare(`build program $SOURCES/own-allocator.c -fno-builtin-malloc
		cc -shared -fPIC -pthread $SOURCES/early-thread.c -o early.so`)
	log := bench.compare(nil, shellJob("LD_PRELOAD=./early.so ./program show log it"))
	wantLogged(t, log, "it", "")
}

func TestALibraryKeepsItsPrivateAllocator(t *testing.T) {
	t.Parallel()
	bench := newExecBench(t)
	bench.prepare(`echo 'PRIVATE { global: *; };' >versions
		cc -shared -fPIC $SOURCES/private-allocator.c -Wl,--version-script=versions -o private.so`)
	log := bench.compare(nil, shellJob(`
		LD_PRELOAD="libstdc++.so.6 ./private.so" $STARTS show log after
		LD_PRELOAD="./private.so libstdc++.so.6" $STARTS show log before`))
	wantLogged(t, log, "after before", "")
}

func TestAChildMayLackPagesOfItsParentsHeap(t *testing.T) {
	t.Parallel()
	bench := newExecBench(t)
	bench.prepare(`cc $SOURCES/forks-without-page.c -o program -ldl -Wl,-z,now
		echo 'void *kept; void use_new(void) { kept = __builtin_malloc(1 << 20); }' >plugin.c
		cc -shared -fPIC plugin.c -o plugin.so -Wl,-z,now`)
	bench.compare(nil, []string{"./program", "./plugin.so"})
}
