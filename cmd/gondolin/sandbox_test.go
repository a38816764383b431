package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gondolin/gondolin/runtime/snapshot"
	"github.com/gondolin/gondolin/runtime/vm"
)

// firstLine starts a command and returns its first line of output.
func firstLine(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(line)
}

func TestManyClientsOfOneSandbox(t *testing.T) {
	u := newShellUser(t)
	var both sync.WaitGroup
	var outputs [2][]byte
	var statuses [2]int
	for i := range outputs {
		both.Go(func() {
			out, err := u.command("start", "--name", "a").CombinedOutput()
			outputs[i], statuses[i] = out, statusOf(err)
		})
	}
	both.Wait()
	loser := slices.Index(statuses[:], statusNoSandbox)
	if loser < 0 || statuses[1-loser] != 0 || !bytes.Contains(outputs[loser], []byte("sandbox a is already running")) || len(u.list()) != 1 {
		t.Fatalf("two starts at once gave %v and %q", statuses, outputs)
	}

	stalled := u.command("exec", "--in", "a", "--", "sh", "-c", "echo $$; exec yes")
	stalledPID := firstLine(t, stalled)
	bystander := u.shell("a", "sleep 1000 & echo $!")
	var fifty sync.WaitGroup
	for i := range 50 {
		fifty.Go(func() {
			var stdout, stderr bytes.Buffer
			cmd := u.command("exec", "--in", "a", "--", "sh", "-c", `read n; echo out$n; echo err$n >&2; exit $n`)
			cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(fmt.Sprintln(i)), &stdout, &stderr
			if got, want := fmt.Sprint(statusOf(cmd.Run()), &stdout, &stderr), fmt.Sprintf("%d out%[1]d\n err%[1]d\n", i); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	fifty.Wait()

	_ = stalled.Process.Kill()
	eventually(t, "the dead client's command is gone", func() bool { return u.shell("a", "test -e /proc/"+stalledPID+" || echo gone") == "gone" })
	u.shell("a", "test -e /proc/"+bystander)

	trapping := u.command("exec", "--in", "a", "--", "sh", "-c", "trap 'exit 42' TERM; echo ready; while :; do sleep 1; done")
	firstLine(t, trapping)
	_ = trapping.Process.Signal(syscall.SIGTERM)
	if status := statusOf(trapping.Wait()); status != 42 {
		t.Errorf("SIGTERM did not reach the command: status %d", status)
	}
}

// leftovers lists the sockets and temporary files in a home.
func leftovers(home string) (paths []string) {
	_ = filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Type() == fs.ModeSocket || !entry.IsDir() && strings.Contains(path[len(home):], "/tmp/")) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func TestKilledProcessesLoseNothingSynced(t *testing.T) {
	u := newShellUser(t)
	u.run("start", "--name", "tough", "--env", "REMEMBERED=yes")
	u.run("start")
	u.shell("tough", "echo one >/root/note; sync")
	for _, info := range u.list() {
		qemu := qemuOf(t, info.PID)
		_ = syscall.Kill(info.PID, syscall.SIGKILL)
		awaitDeath(t, info.PID)
		awaitDeath(t, qemu)
	}
	if infos := u.list(); len(infos) != 1 || infos[0].State != vm.Stopped {
		t.Fatalf("after the kills: %+v", infos)
	}

	u.run("start", "tough")
	if got := u.shell("tough", "echo two >>/root/note; sync; echo $REMEMBERED"); got != "yes" {
		t.Errorf("the setting came back as %q", got)
	}
	server := u.list()[0].PID
	_ = syscall.Kill(qemuOf(t, server), syscall.SIGKILL)
	awaitDeath(t, server)
	if log := u.run("logs", "tough"); !strings.Contains(log, "QEMU ended with signal: killed") {
		t.Errorf("the log says %q", log)
	}
	if got := u.run("exec", "--name", "tough", "--", "cat", "/root/note"); got != "one\ntwo" {
		t.Errorf("the note says %q", got)
	}
	u.run("stop", "tough")
	if paths := leftovers(u.home); len(paths) > 0 {
		t.Errorf("left %q", paths)
	}
}

func TestKillDuringSnapshotLeavesAWholeOneOrNone(t *testing.T) {
	u := newShellUser(t)
	file := filepath.Join(t.TempDir(), "snap")
	u.run("exec", "--name", "s", "--", "sh", "-c", "head -c 20M /dev/zero | tr '\\0' x >/root/big; echo kept >/root/note")
	u.run("snapshot", "s", "--keep", "--name", "earlier")
	began := time.Now()
	u.run("snapshot", "s", "--keep", "--output", file)
	whole := time.Since(began)

	const kills = 8
	for i := range kills {
		server := u.list()[0].PID
		client := u.command("snapshot", "s", "--keep", "--name", "latest", "--output", file)
		if err := client.Start(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(whole * time.Duration(i+1) / kills)
		_ = syscall.Kill(server, syscall.SIGKILL)
		_ = client.Wait()
		awaitDeath(t, server)

		u.run("snapshot", "inspect", file)
		var infos []snapshot.Info
		if err := json.Unmarshal([]byte(u.run("snapshot", "ls", "--json")), &infos); err != nil || len(infos) < 2 {
			t.Fatalf("kill %d: %d snapshots, %v", i, len(infos), err)
		}
		for _, info := range infos {
			if info.Damage != "" {
				t.Errorf("kill %d: %s", i, info.Damage)
			}
		}
		u.run("start", "s")
	}
	u.run("snapshot", "s", "--output", file)
	for _, ref := range []string{"earlier", file} {
		if got := u.run("exec", "--resume", ref, "--", "cat", "/root/note"); got != "kept" {
			t.Errorf("%s holds %q", ref, got)
		}
	}
	if entries, _ := os.ReadDir(filepath.Dir(file)); len(entries) != 1 || len(leftovers(u.home)) > 0 {
		t.Errorf("left %v and %q", entries, leftovers(u.home))
	}
}

func TestFullDiskLosesNoSnapshot(t *testing.T) {
	u, small := newShellUser(t), t.TempDir()
	u.run("exec", "--", "true") // The saved boot cannot be made from another file system.
	shell := []string{"unshare", "--map-root-user", "--mount", "sh", "-ec"}
	confine, want := `mount -t tmpfs -o size=24m small $0; cp -a $GONDOLIN_HOME/. $0; GONDOLIN_HOME=$0; gondolin image verify lite`, "gondolin cache gc"
	if exec.Command(shell[0], append(shell[1:], "mount -t tmpfs small $0", small)...).Run() != nil {
		// Where no small file system can be had, a limit on files' size fails writes too.
		shell, confine, want = shell[3:], "ulimit -f 49152", "file too large"
	}
	cmd := exec.Command(shell[0], append(shell[1:], confine+`
		trap 'gondolin rm --force s' EXIT
		gondolin exec --name s -- sh -c 'echo kept >/root/note'
		gondolin snapshot s --keep --name earlier
		gondolin snapshot s --bundle --name later || echo "status $?"
		gondolin exec --in s -- sh -c 'echo still running; echo more >>/root/note; sync'
		gondolin cache verify
		echo "listed $(gondolin snapshot ls | grep -c ' disk')"
		echo "left $(find $GONDOLIN_HOME/store/tmp -type f | wc -l | tr -d ' ')"
		gondolin exec --resume earlier -- cat /root/note`, small)...)
	cmd.Env = append(os.Environ(), u.env...)
	out, err := cmd.CombinedOutput()
	for _, text := range []string{want, "status 1\nstill running\n", "listed 1\nleft 0\nkept\n"} {
		if err != nil || !bytes.Contains(out, []byte(text)) {
			t.Fatalf("want %q, got %v with:\n%s", text, err, out)
		}
	}
}
