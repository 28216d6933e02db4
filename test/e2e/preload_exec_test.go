package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

func shellJob(script string, args ...string) []string {
	return append([]string{"bash", "-ec", script, "bash"}, args...)
}

var withoutRoot = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}

func TestTheLibraryFollowsEachWayToStartAProgram(t *testing.T) {
	t.Parallel()
	const ways = "execve execve-null execv execvp execvpe execl execlp execle fexecve handler vfork " +
		"spawn spawnp old-spawn old-spawnp system thread-system popen"
	const job = `
		for way in $1 thread-popen debugged; do ./starts by $way ./starts log; done
		for way in $1; do ./starts by $way ./missing log; done
		for way in execvp spawnp; do PATH=/missing::/bin ./starts by $way starts log; done
		for way in spawn spawnp old-spawn old-spawnp execv execvp; do ./starts by $way ./no-first-line log; done
		./starts system
		./starts limit
		for i in $(seq 2000); do export V$i=$i; done
		./starts often
		for way in vfork spawn handler; do ./starts by $way ./starts log; done`
	for name, build := range map[string]string{"this glibc": "cp $STARTS", "glibc 2.17": "build_for_old_glibc"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bench := newExecBench(t)
			bench.prepare(build + ` starts; echo 'echo the shell ran it' >no-first-line; chmod +x no-first-line`)
			log := bench.compare(withoutRoot, shellJob(job, ways))
			wantLogged(t, log, ways+" execvp spawnp vfork spawn handler", "thread-popen debugged")
		})
	}
}

func TestTheLibraryFollowsScripts(t *testing.T) {
	t.Parallel()
	const python = `
import os, subprocess, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
starts = os.environ["STARTS"]
subprocess.run([starts, "show", "log", "subprocess"], check=True)
subprocess.run([starts, "show", "log", "copied"], env=dict(os.environ, MORE="1"), check=True)
os.system(starts + " show log os.system")`
	const job = `
		$STARTS show log bash
		env -i $STARTS show log env-i
		xargs -0 sh -c 'env -i "$@" $STARTS show log proc' sh </proc/$$/environ
		python3 -c "$1"
		setpriv --reuid=65534 $STARTS show log other-user
		setpriv --euid=65534 $STARTS show log mixed-ids
		setpriv --no-new-privs $STARTS show log confined
		setpriv --reuid=65534 "$2" run -o ./ -- $STARTS show log nested 2>/dev/null
		ldd $STARTS
		/usr/lib/$(uname -m)-linux-gnu/ld-linux-* $STARTS show log by-the-loader
		busybox env $STARTS show log behind-static
		$STARTS by spawn-elsewhere ./twin $PWD/log
		$STARTS by spawn-elsewhere $STARTS $PWD/log
		chroot root $PWD/old show $PWD/log chroot
		unshare -m sh -c 'mount -t tmpfs tmpfs $TMPDIR; exec $STARTS show log container'
		unshare -m sh -c 'mount -o bind,noexec $TMPDIR $TMPDIR; exec $STARTS show log noexec-container'
		export LD_PRELOAD=$PWD/logger.so
		$STARTS by execvp $STARTS log
		$STARTS by execv $STARTS log
		EARLY="$STARTS show log early" /bin/true`
	testenv.Need(t, "setpriv", "unshare", "busybox", "chroot", "python3")
	bench := newExecBench(t)
	bench.prepare(`
		cc -shared -fPIC $SOURCES/exec-logger.c -o logger.so -ldl
		mkdir elsewhere; cp $STARTS twin; build elsewhere/twin -static -DSTATIC
		build_for_old_glibc old; mkdir -p root$PWD; ln old log *.so* root$PWD`)
	log := bench.compare(nil, shellJob(job, python, fixture("mrtrace")))
	loaded := "bash env-i proc subprocess copied os.system other-user nested spawn-elsewhere execvp early"
	absent := "mixed-ids confined by-the-loader behind-static spawn-elsewhere chroot container noexec-container execv"
	wantLogged(t, log, loaded, absent)
}

func TestAScriptWithNoFirstLineGetsTheLibrary(t *testing.T) {
	t.Parallel()
	bench := newExecBench(t)
	bench.prepare(`script "" >program; chmod +x program`)
	traced := bench.run(slices.Concat(withoutRoot, bench.tracer(), []string{"./program", "show", "log", "it"}))
	wantLogged(t, traced.log, "it", "")
}

func TestTheLibraryReachesRanksOnThisNodeOnly(t *testing.T) {
	t.Parallel()
	// Each rank is a real one. The stand-in for ssh passes on its whole environment, as srun does.
	const job = `
		printf '%s\n' '#!/bin/sh' '$STARTS show log $1 >/dev/null; exec ./one-leaks 1' >rank
		printf '%s\n' '#!/bin/sh' 'while [ $1 != other-node ]; do shift; done; shift' \
			'exec unshare -mu sh -c "hostname other-node; mount -t tmpfs tmpfs $TMPDIR; $*"' >ssh
		chmod +x rank ssh
		eval "$1"
		sed -i '/setpgid.*failed in parent/d' errors # mpirun races with its own child`
	const remote = "$MPI --mca plm_ssh_agent $PWD/ssh --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include near " +
		"--host localhost,other-node --map-by node -n 2"
	// Launchers listen on every address, so they get a network of their own. A daemon won't make do with loopback.
	const network = `ip link add name near type veth peer name far; ip address add 192.0.2.1/24 dev near
		for link in lo near far; do ip link set $link up; done; ip address add 127.0.0.2/8 dev lo; exec "$@"`
	testenv.Need(t, "unshare", "ip")
	for _, c := range []struct{ mpi, namespaces, commands, loaded, absent string }{
		{"mpich", "--net", "$MPI -n 2 ./rank mpich", "mpich mpich", ""},
		{
			"openmpi5", "-rn", // as a user's own root, who has no probes
			"$MPI " + throughUCX + " -n 2 ./rank ucx; " + remote + " ./rank plain; " +
				"LD_PRELOAD=libm.so.6 " + remote + " -x LD_PRELOAD ./rank exported",
			"ucx ucx plain exported", "plain exported",
		},
	} {
		t.Run(c.mpi, func(t *testing.T) {
			t.Parallel()
			bench := newExecBench(t)
			_, launcher := buildWith(t, c.mpi, bench.folder)
			commands := "MPI='" + strings.TrimSuffix(launcher, throughOB1) + "'; " + c.commands
			log := bench.compare([]string{"unshare", c.namespaces, "sh", "-ec", network, "sh"}, shellJob(job, commands))
			wantLogged(t, log, c.loaded, c.absent)
		})
	}
}

func TestTheLibraryGoesWhereItCanBeLoaded(t *testing.T) {
	t.Parallel()
	const noPlace = `mount --bind $PWD $PWD; mount --bind ${STARTS%/*} ${STARTS%/*}
		for place in /tmp /dev/shm /var/tmp $TMPDIR; do mount -o rbind,noexec $place $place; done`
	testenv.Need(t, "unshare")
	for _, c := range []struct{ name, setUp, refusal string }{
		{"noexec", "mount -t tmpfs -o noexec tmpfs $TMPDIR", ""},
		{"full", "mount -t tmpfs -o size=4k tmpfs $TMPDIR", ""},
		{"closed to the user", "chmod 700 $TMPDIR; export SUDO_UID=65534 SUDO_GID=65534", ""},
		{"nowhere", noPlace, "no folder can hold the library"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			bench := newExecBench(t)
			prefix := []string{"unshare", "--mount", "sh", "-ec", c.setUp + `; "$@"; ls -A $TMPDIR`, "sh"}
			job := []string{"sh", "-c", "exec $STARTS show log it 2>errors >/dev/null"}
			traced := bench.run(slices.Concat(prefix, bench.tracer(), job))
			if errors := bench.take("errors"); traced.code != 0 || traced.stdout != "" || errors != "" {
				t.Errorf("got %+v, and from the job %q", traced, errors)
			}
			if c.refusal == "" {
				wantLogged(t, traced.log, "it", "")
				return
			}
			wantLogged(t, traced.log, "", "it")
			wantText(t, traced.stderr, c.refusal)
		})
	}
}

func TestAProcessThatOutlivesTheTracerStartsProgramsQuietly(t *testing.T) {
	t.Parallel()
	// The loop's execs race with the library's removal.
	const job = `
		exec 5<&0
		{
			echo started
			until [ -e stop ]; do /bin/true; done
			$STARTS show log removed >/dev/null
			echo stopped
			read <&5
			$STARTS show log impostor >/dev/null
		} &
		read`
	bench := newExecBench(t)
	tracer := bench.command(slices.Concat(withoutRoot, bench.tracer(), keepingErrors(shellJob(job)))).start()
	t.Cleanup(func() { _ = tracer.Cancel() })
	tracer.line()
	library := bench.libraries()[0]
	contents := must(os.ReadFile(library))
	tracer.send("end\n")
	must(0, tracer.Wait())
	if left := must(os.ReadDir(bench.tmp)); len(left) > 0 {
		t.Errorf("mrtrace has left %v", left)
	}
	bench.prepare("touch stop")
	tracer.line()

	// Any user can now put a file at the library's path.
	must(0, os.Mkdir(filepath.Dir(library), 0o755))
	must(0, os.WriteFile(library, contents, 0o755))
	tracer.send("go on\n")
	tracer.finish(0)
	wantLogged(t, bench.take("log"), "", "removed impostor")
	if errors := bench.take("errors"); errors != "" {
		t.Errorf("the job wrote %q", errors)
	}
}

func TestLaterTracersClearAwayAKilledOnesLibrary(t *testing.T) {
	t.Parallel()
	const job = `echo started; while read label; do $STARTS show log $label >/dev/null; echo done; done`
	bench := newExecBench(t)
	tracer := bench.command(slices.Concat(withoutRoot, bench.tracer(), keepingErrors(shellJob(job)))).start()
	t.Cleanup(func() { _ = tracer.Cancel() })
	tracer.line()
	startProgram := func(label string) {
		tracer.send(label + "\n")
		tracer.line()
	}
	traceAnother := func() { bench.command(slices.Concat(withoutRoot, bench.tracer(), []string{"true"})).run(0) }

	traceAnother()
	startProgram("beside-another")
	must(0, tracer.Process.Kill())
	_ = tracer.Wait()
	startProgram("after-the-kill")
	eventually(t, "the library's removal", func() bool {
		traceAnother()
		return len(bench.libraries()) == 0
	})
	startProgram("after-the-removal")

	wantLogged(t, bench.take("log"), "beside-another after-the-kill", "after-the-removal")
	if errors := bench.take("errors"); errors != "" {
		t.Errorf("the job wrote %q", errors)
	}
}
