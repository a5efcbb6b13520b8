"""The CPU quota that Linux control groups, and so containers, put on this process.

joblib and Dask read the root cgroup's quota alone, and take long to import. Polars reads it only
by starting its threads.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

# By file system type: the files that hold the quota and the period, in microseconds.
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


@cache
def read_cpu_quota(proc_directory: str = "/proc/self") -> int | None:
    """The lowest quota of the process's cgroup and its ancestors, in CPUs rounded up, if any."""
    try:
        cgroups = list(_list_cgroups(Path(proc_directory)))
    except OSError, ValueError:
        return None
    quotas = []
    for directory, file_names in cgroups:
        # A cgroup without a quota has no such file, "max" (version 2) or -1 (version 1).
        with suppress(OSError, ValueError):
            text = " ".join((directory / name).read_text() for name in file_names)
            quota, period = map(int, text.split())
            if quota > 0 and period > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _list_cgroups(proc_directory: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """The directory and quota files of each cgroup that can limit the process."""
    cgroup_paths = {}
    for line in (proc_directory / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, path_text = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = Path(path_text)
    for line in (proc_directory / "mountinfo").read_text(errors="replace").splitlines():
        mount_fields, _, file_system_fields = line.partition(" - ")
        file_system = file_system_fields.partition(" ")[0]
        if file_system not in cgroup_paths:
            continue
        # A container may have only its own subtree mounted, which starts at `mount_root`.
        mount_root, mount_point = mount_fields.split()[3:5]
        for path in (cgroup_paths[file_system], *cgroup_paths[file_system].parents):
            if path.is_relative_to(mount_root):
                yield mount_point / path.relative_to(mount_root), _QUOTA_FILES[file_system]
