//go:build linux

package agent

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// deniedCalls reach into other processes, or into parts of the kernel where most
// escalations are found. They fail with EPERM.
var deniedCalls = []uint32{
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD,
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_OPEN_BY_HANDLE_AT,
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_FSOPEN, unix.SYS_FSPICK, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
}

func filterSystemCalls() error {
	const (
		numberOffset, archOffset = 0, 4
		x32Bit                   = 0x40000000
		load                     = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual                  = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		ifAtLeast                = unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K
	)
	var native uint32 = unix.AUDIT_ARCH_X86_64
	if runtime.GOARCH == "arm64" {
		native = unix.AUDIT_ARCH_AARCH64
	}
	// Each jump counts the instructions between itself and the last, which denies.
	count := uint8(len(deniedCalls))
	filter := []unix.SockFilter{
		{Code: load, K: archOffset},
		{Code: ifEqual, K: native, Jf: count + 3},
		{Code: load, K: numberOffset},
		{Code: ifAtLeast, K: x32Bit, Jt: count + 1},
	}
	for i, call := range deniedCalls {
		filter = append(filter, unix.SockFilter{Code: ifEqual, K: call, Jt: count - uint8(i)})
	}
	filter = append(filter,
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}
