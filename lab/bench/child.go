//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// child is a workload or a tracer. It and its group end with the benchmark, and its errors end that.
//
// A workload reads lines of a task and a count. It answers each with the nanoseconds that it took,
// and how often it did the task.
type child struct {
	*exec.Cmd
	stdin      io.WriteCloser
	stdout     *bufio.Reader
	stderrPath string
	trace      string // its path, if the child is a tracer
}

// start takes variables before the command, as a shell does.
func (b *bench) start(args ...string) *child {
	environment := os.Environ()
	for strings.Contains(args[0], "=") {
		environment = append(environment, args[0])
		args = args[1:]
	}
	c := &child{Cmd: exec.Command(args[0], args[1:]...), stderrPath: b.newPath("stderr")}
	stderr := must(os.Create(c.stderrPath))
	defer stderr.Close()
	c.Env = environment
	c.Stderr = stderr
	c.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	c.stdin = must(c.StdinPipe())
	c.stdout = bufio.NewReader(must(c.StdoutPipe()))
	check(c.Start())
	b.children = append(b.children, c)
	return c
}

func (b *bench) killChildren() {
	for _, c := range b.children {
		if c.ProcessState == nil {
			_ = syscall.Kill(-c.pid(), syscall.SIGKILL)
			_ = c.Wait()
		}
	}
	b.children = nil
}

func (c *child) pid() int { return c.Process.Pid }

// check adds what the child has said to an error.
func (c *child) check(err error) {
	if err != nil {
		said, _ := os.ReadFile(c.stderrPath)
		panic(fmt.Errorf("%s: %w\n%s", c, err, said))
	}
}

// awaitReady reads up to the line "ready". A tool that starts the workload can have its say before that.
func (c *child) awaitReady() {
	for {
		line, err := c.stdout.ReadString('\n')
		c.check(err)
		if line == "ready\n" {
			return
		}
	}
}

// ask gives a workload a task.
func (c *child) ask(task string, count int) {
	_, err := fmt.Fprintln(c.stdin, task, count)
	c.check(err)
}

// answer waits for the task, and returns how long it took and how often it was done.
func (c *child) answer() (took time.Duration, count int) {
	_, err := fmt.Fscanln(c.stdout, &took, &count)
	c.check(err)
	return took, count
}

// nanosecondsEach has a workload do a task, and returns the mean time.
func (c *child) nanosecondsEach(task string, count int) float64 {
	c.ask(task, count)
	took, done := c.answer()
	return float64(took) / float64(done)
}

func (c *child) microsecondsEach(task string, count int) float64 {
	return c.nanosecondsEach(task, count) / 1000
}

// finish ends a workload's input, and waits for it.
func (c *child) finish() {
	c.check(c.stdin.Close())
	c.check(c.Wait())
}

// detach stops a tracer as Ctrl-C does, and waits for it.
func (c *child) detach() {
	c.check(c.Process.Signal(syscall.SIGINT))
	c.check(c.Wait())
}
