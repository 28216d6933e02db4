package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// programCase is a program that can take the library, or must be left alone.
type programCase struct {
	name    string
	make    string // commands that make ./program
	setting string // for its environment; $PWD is its folder
	refusal string // mrtrace's reason, if it is to go without
	isBare  bool   // it logs nothing
	isQuiet bool   // though refused, it would show no sign of the library on this machine
}

var programCases = []programCase{
	{name: "dynamic", make: `cp $STARTS program`},
	{name: "behind a link", make: `ln -s $STARTS program`},
	{name: "glibc 2.17", make: `build_for_old_glibc program`},
	{name: "script", make: `script '#! /bin/sh -e' >program; chmod +x program`},
	{
		name: "script of a script",
		make: `printf '#!/bin/sh\nexec sh "$@"' >shell; script "#!$PWD/shell" >program; chmod +x shell program`,
	},
	{name: "user's preload", make: `cp $STARTS program`, setting: "LD_PRELOAD=libm.so.6 libdl.so.2"},
	{name: "empty preload", make: `cp $STARTS program`, setting: "LD_PRELOAD="},

	{name: "static", make: `build program -static -DSTATIC`, refusal: "linked statically"},
	{
		name: "static interpreter", make: `script "#!$(command -v busybox) sh" >program; chmod +x program`,
		refusal: "linked statically",
	},
	{name: "shared ASan", make: `build program -fsanitize=address`, refusal: "built with a sanitizer"},
	{
		name: "static ASan", make: `build program -fsanitize=address -static-libasan`,
		refusal: "built with a sanitizer", isQuiet: true,
	},
	{
		name: "preloaded ASan", make: `cp $STARTS program; cp $(cc -print-file-name=libasan.so) libasan.so`,
		setting: "LD_PRELOAD=$PWD/libasan.so", refusal: "LD_PRELOAD has a sanitizer",
	},
	{name: "set-uid", make: `cp $STARTS program; chown 65533 program; chmod u+s program`, refusal: "set-uid", isQuiet: true},
	{name: "set-gid", make: `cp $STARTS program; chgrp 65533 program; chmod g+s program`, refusal: "set-gid", isQuiet: true},
	{
		name: "file capabilities", make: `cp $STARTS program; setcap cap_ipc_lock+ep program`,
		refusal: "file capabilities", isQuiet: true,
	},
	{name: "unreadable", make: `install -m 711 $STARTS program`, refusal: "can't be read", isQuiet: true},
	{name: "32 bits", make: `build_bare /lib/ld-linux.so.2 -m32`, refusal: "not a 64-bit program", isBare: true},
	{name: "musl", make: `build_bare /lib/ld-musl-*.so.1`, refusal: "not run on glibc", isBare: true},
	{
		name:    "musl under glibc's name",
		make:    `ln -s /lib/ld-musl-*.so.1 ld-linux-x86-64.so.2; build_bare $PWD/ld-linux-x86-64.so.2`,
		refusal: "not run on glibc", isBare: true,
	},
	{
		name:    "part of glibc",
		make:    `cp $SYSROOT/lib64/ld-2.17.so $SYSROOT/lib64/libc.so.6 .; build_bare $PWD/ld-2.17.so`,
		setting: "LD_LIBRARY_PATH=$PWD", refusal: "not run on glibc", isBare: true,
	},
	{
		name: "as ldd", make: `cp $STARTS program`, setting: "LD_TRACE_LOADED_OBJECTS=1",
		refusal: "print what it loads", isBare: true,
	},
}

// The launcher decides for a job's first program, in Go, and the library for each later one, in C.
func TestOnlyAProgramThatCanTakeTheLibraryGetsIt(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "setpriv", "setcap", "busybox", "/lib/ld-musl-"+testenv.Machine+".so.1")
	for _, c := range programCases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if c.name == "32 bits" {
				testenv.Need(t, "/lib/ld-linux.so.2")
			}
			bench := newExecBench(t)
			bench.prepare(c.make)
			// Ahead in PATH are a folder and a file of the program's name, which can't be run.
			bench.prepare("mkdir -p first/program second; touch second/program")
			setting := []string{"env", strings.ReplaceAll("PATH=$PWD/first:$PWD/second::/usr/bin:/bin", "$PWD", bench.folder)}
			if c.setting != "" {
				setting = append(setting, strings.ReplaceAll(c.setting, "$PWD", bench.folder))
			}
			job := []string{"program", "show", "log", "it"}
			wantLog := "it loaded\n"
			if c.refusal != "" {
				wantLog = "it absent\n"
			}
			if c.isBare {
				wantLog = ""
			}

			alone := bench.run(slices.Concat(withoutRoot, setting, job))
			if alone.code != 0 {
				t.Fatalf("it does not run alone: %+v", alone)
			}
			first := bench.run(slices.Concat(withoutRoot, setting, bench.tracer(), job))
			if first.stdout != alone.stdout || first.code != 0 || first.log != wantLog {
				t.Errorf("as the first program:\n%+v\nalone:\n%+v", first, alone)
			}
			wantText(t, first.stderr, c.refusal)
			if log := bench.compare(withoutRoot, slices.Concat(setting, job)); log != wantLog {
				t.Errorf("as a later program, it logged %q", log)
			}

			if c.refusal != "" && !c.isQuiet {
				wantHarmFromTheLibrary(bench, setting, job, alone)
			}
		})
	}
}

// wantHarmFromTheLibrary shows that a case is a real one, by preloading the library all the same.
func wantHarmFromTheLibrary(bench *execBench, setting, job []string, alone execOutcome) {
	library := filepath.Join(bench.folder, "libmrtrace.so")
	built := filepath.Join(testenv.Root(), "internal", "record", "preload", "library_linux_"+runtime.GOARCH+".so")
	must(0, os.WriteFile(library, must(os.ReadFile(built)), 0o755))
	theirs, isPreload := strings.CutPrefix(setting[len(setting)-1], "LD_PRELOAD=")
	if isPreload {
		library += ":" + theirs
	}
	forced := bench.run(slices.Concat(setting, []string{"LD_PRELOAD=" + library}, job))
	if forced.stdout == alone.stdout && forced.stderr == alone.stderr && forced.log == alone.log && forced.code == 0 {
		bench.t.Errorf("the library would have done no harm: %+v", forced)
	}
}
