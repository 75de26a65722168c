"""The seccomp filter of the process tier, as it is loaded in a sandbox."""
import ctypes
import errno
import platform
import re
import signal

import pytest

from harness import BUILD, REPO, skip_unavailable
from probing import probe

PASSED = 4000
# Written out here, apart from the policy, so that adding one of them to it fails.
NEVER = """mount umount2 pivot_root chroot open_tree move_mount fsopen fsconfig fsmount fspick
    mount_setattr unshare setns clone3 ptrace process_vm_readv process_vm_writev pidfd_getfd keyctl
    add_key request_key bpf perf_event_open io_uring_setup io_uring_enter io_uring_register
    userfaultfd io_setup vmsplice name_to_handle_at open_by_handle_at fanotify_init syslog
    init_module kexec_load reboot swapon""".split()


@pytest.fixture(scope="module")
def prober():
    built = BUILD / "tests/probe-calls"
    return [{"path": "probe", "data": built.read_bytes(), "executable": True}]


def number_of(name):
    return ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(name.encode())


def listed(array):
    policy = re.sub(r"/\*.*?\*/", "", (REPO / "zygote/filter_calls.c").read_text(), flags=re.S)
    return " ".join(re.findall(r'"(.*?)"', policy.partition(array)[2].partition(";")[0])).split()


@pytest.mark.parametrize("job", [
    {"code": "import os; os.execv('probe', ['probe'])"}, {"argv": ["./probe"]},
], ids=["worker", "argv"])
def test_every_call_number_gets_the_policys_answer(client, prober, job):
    lines = client.output(files=prober, **job).splitlines()
    answers = dict(map(int, line.split()) for line in lines)
    assert len(answers) > 1000

    passed = {number for number, answer in answers.items() if answer == PASSED}
    allowed = map(number_of, [*listed("filter_allowed_calls"), "personality"])
    assert passed == {number for number in allowed if number >= 0}
    assert [n for n in NEVER if answers[number_of(n)] not in (errno.EPERM, errno.ENOSYS)] == []
    assert answers[number_of("clone3")] == errno.ENOSYS


@pytest.mark.parametrize("abi", ["i386", "x32"])
def test_a_foreign_abi_kills(client, prober, abi):
    if platform.machine() != "x86_64":
        skip_unavailable("these ABIs are x86-64's")
    result = client.run(argv=["./probe", abi], files=prober)
    if abi == "i386" and result["signal"] == signal.SIGSEGV:
        skip_unavailable("this kernel has no i386 emulation")
    assert (result["status"], result["signal"]) == ("signaled", signal.SIGSYS)


def test_clone_takes_no_namespace_flag(client):
    """With CLONE_THREAD alone the kernel says EINVAL, so EPERM can only be the filter's."""
    flags = [0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000]
    assert probe(client, f"""
        tell([call("syscall", {number_of("clone")}, flag | 0x10000, 0, 0, 0, 0)
              for flag in [0, *{flags}]])
    """) == ["EINVAL"] + ["EPERM"] * len(flags)


def test_only_ordinary_sockets_open(client):
    opened = probe(client, """
        kinds = [(family, kind, protocol) for family in range(48) for kind in (1, 2, 3, 5)
                 for protocol in (0, 1, 6, 12, 17, 132, 262)]
        tell([k for k in kinds if call("socket", *k) not in ("ENOSYS", "EAFNOSUPPORT")])
    """)
    assert {family for family, _, _ in opened} - {10} == {1, 2, 16}
    assert {protocol for family, _, protocol in opened if family == 16} == {0}
    assert [kind[1:] for kind in opened if kind[0] == 2] == [[1, 0], [1, 6], [2, 0], [2, 17]]


def test_nothing_can_be_typed_into_a_terminal(client):
    """On a pipe the kernel says ENOTTY. It ignores the upper half of the request."""
    assert probe(client, """
        import ctypes, termios
        tell([call("ioctl", 0, ctypes.c_ulong(request), b"x")
              for request in (termios.TCGETS, termios.TIOCSTI, termios.TIOCSTI | 1 << 32)])
    """) == ["ENOTTY", "EPERM", "EPERM"]


def test_no_ioctl_loads_the_bridge_or_vlan_module(client):
    """On a pipe the kernel says ENOTTY, as it does for the first, which lists interfaces."""
    requests = [0x8912, 0x8940, 0x8941, 0x8982, 0x8983, *range(0x89a0, 0x89a4), 0x8940 | 1 << 32]
    assert probe(client, f"""
        import ctypes
        pipe, _ = os.pipe()
        tell([call("ioctl", pipe, ctypes.c_ulong(request), None) for request in {requests}])
    """) == ["ENOTTY"] + ["EPERM"] * 9


def test_no_socket_option_loads_the_bpfilter_module(client):
    """On a pipe the kernel says ENOTSOCK."""
    passed = [("setsockopt", 0, 63), ("setsockopt", 41, 67), ("getsockopt", 0, 68),
              ("getsockopt", 1, 66)]
    refused = [("setsockopt", 0, 64), ("setsockopt", 0, 65), ("getsockopt", 0, 64),
               ("getsockopt", 41, 67)]
    assert probe(client, f"""
        pipe, _ = os.pipe()
        tell([call(name, pipe, level, option, None, 0)
              for name, level, option in {passed + refused}])
    """) == ["ENOTSOCK"] * 4 + ["ENOPROTOOPT"] * 4
