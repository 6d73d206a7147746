"""Picks the executor that --on, --target and --backend ask for. Those that need the compiler are imported late."""

from functools import partial

from weebill import targets
from weebill.execution import qemu, ssh
from weebill.execution.executor import ExecutorOptions, OpenExecutor, ProgressDisplay, no_progress
from weebill.execution.local import LocalExecutor
from weebill.execution.remote import RemoteExecutor, RemoteTarget
from weebill.support.errors import Error


def executor_for(
    options: ExecutorOptions,
    threads: int | None = None,
    hardware: str | None = None,
    progress: ProgressDisplay = no_progress,
) -> OpenExecutor:
    """`hardware` names a simulated NPU, or its file. A board is reached once, however many models are opened."""
    if hardware:
        from weebill.backends.npu.hardware import load
        from weebill.execution.npu import NpuExecutor

        if options.on not in (None, "npu"):
            raise Error(f"--hardware describes an NPU, so it cannot go with --on {options.on}")
        return partial(NpuExecutor, load(hardware), name=f"the NPU {hardware}")
    if options.on is None:
        return partial(LocalExecutor, threads=threads, backend=options.backend, affinity=options.affinity)
    if options.on == "qemu" and options.target and not targets.find(options.target):
        raise targets.unknown_target(options.target)
    if options.target and options.is_firmware:
        from weebill.backends.firmware.export import ExportOptions
        from weebill.execution.firmware import FirmwareExecutor

        if targets.has_npu(options.target):
            raise Error(f"QEMU has no Ethos-U, so {options.target} can only be exported: --target cortex-m55 runs")
        if options.on != "qemu" or options.cpu or options.gdb or options.runner or options.affinity:
            raise Error(f"{options.target} runs only under QEMU, and takes no --cpu, --gdb, --runner or --affinity")
        core = targets.microcontroller(options.target).core  # a comparison needs more memory than a chip may have
        return partial(FirmwareExecutor, ExportOptions(core), progress=progress)
    return partial(RemoteExecutor, remote_target(options.on, options), options, threads=threads, progress=progress)


def remote_target(on: str, options: ExecutorOptions) -> RemoteTarget:
    built_for = targets.platform_of_binary(options.runner) if options.runner else None
    target = options.target or built_for
    wanted = targets.linux_target(target).platform if target else None
    if built_for and built_for != wanted:
        raise Error(f"{options.runner} is for the wrong processor: it is built for {built_for}, not for {target}")
    if on == "qemu":
        return qemu.Qemu(target or "aarch64-linux", options.cpu, options.gdb)
    if on.lower().startswith("ssh://"):
        return ssh.Board(on, target)
    raise Error(f"--on must be qemu or ssh://[user@]host[:port], not {on!r}")
