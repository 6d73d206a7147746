"""CPU quotas and read-only file systems, on trees laid out as Linux shows them."""

import json
import os
import subprocess
from functools import cache

import pytest
from support import builds
from support.graph_models import Net

import weebill

UNLIMITED = 1024
VERSION_2 = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
VERSION_1 = "31 24 0:27 {} /cg ro,nosuid master:9 - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 24 0:28 / /sets rw - cgroup cgroup rw,cpuset"


@cache
def model():
    net = Net()
    return weebill.compile(net.done(net.map("neg", net.data(4))))


def answers(root, files, threads=0):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    model().save(root / "m.wb")
    command = [builds.with_installed_library("mounts", "-Wl,--wrap=fopen"), root, root / "m.wb", str(threads)]
    return json.loads(subprocess.check_output(command))


@pytest.mark.parametrize(
    ("group", "limits", "expected"),
    [
        ("/", {"": "200000 100000"}, 2),
        ("/", {"": "150000 100000"}, 2),
        ("/", {"": "1000 100000"}, 1),
        ("/", {"": "150000 50000"}, 3),
        ("/", {"": "max 100000"}, UNLIMITED),
        ("/", {"": "100000 0"}, UNLIMITED),
        ("/a/b:c", {"a": "300000 100000", "a/b:c": "max 100000"}, 3),
        ("/a/b", {"": "800000 100000", "a": "400000 100000", "a/b": "600000 100000"}, 4),
        ("/a/b", {"a/other": "100000 100000"}, UNLIMITED),
    ],
)
def test_a_quota_of_version_2(tmp_path, group, limits, expected):
    files = {f"cg/{folder}/cpu.max": limit for folder, limit in limits.items()}
    files |= {"proc/self/cgroup": f"0::{group}", "proc/self/mountinfo": VERSION_2}
    assert answers(tmp_path, files)["quota"] == expected


@pytest.mark.parametrize(
    ("group", "mounted", "limits", "expected"),
    [
        ("/a/b", "/", {"": -1, "a": 100000, "a/b": -1}, 2),
        ("/docker/1f", "/docker/1f", {"": 150000}, 3),
        ("/docker/1f/job", "/docker/1f", {"": 150000, "job": 50000}, 1),
        (r"/a\x2db", r"/a\134x2db", {"": 50000}, 1),
        ("/docker/1f0", "/docker/1f", {"": 50000}, UNLIMITED),
        ("/", "/", {"": -1, "elsewhere": 50000}, UNLIMITED),
    ],
)
def test_a_quota_of_version_1(tmp_path, group, mounted, limits, expected):
    files = {f"cg/{folder}/cpu.cfs_quota_us": limit for folder, limit in limits.items()}
    files |= {f"cg/{folder}/cpu.cfs_period_us": 50000 for folder in limits}
    files["proc/self/cgroup"] = f"3:cpuset:/elsewhere\n2:cpu,cpuacct:{group}\n0::/"
    files["proc/self/mountinfo"] = f"{CPUSET}\n{VERSION_1.format(mounted)}"
    assert answers(tmp_path, files)["quota"] == expected


def test_a_system_without_proc(tmp_path):
    found = answers(tmp_path, {})
    assert (found["quota"], found["processors"]) == (UNLIMITED, len(os.sched_getaffinity(0)))


@pytest.mark.parametrize(("asked", "expected"), [(0, 1), (3, 3)])
def test_only_the_default_number_of_threads_keeps_to_the_quota(tmp_path, asked, expected):
    files = {"cg/cpu.max": "50000 100000", "proc/self/cgroup": "0::/", "proc/self/mountinfo": VERSION_2}
    found = answers(tmp_path, files, asked)
    assert (found["threads"], found["processors"]) == (expected, 1)


@pytest.mark.parametrize(
    ("mount", "expected"),
    [
        ("8:1 / / ro,relatime shared:1 - squashfs /dev/root ro,errors=continue", True),
        (r"8:1 / /my\040models ro - ext4 /dev/sda1 ro", True),
        ("8:1 /srv/models /models ro,relatime - ext4 /dev/sda1 rw,errors=remount-ro", False),
        ("8:1 / /models ro - nfs4 server:/models ro,vers=4.2", False),
        ("8:1 / / ro - overlay overlay ro,lowerdir=/a:/b", False),
        ("8:10 / / ro - squashfs /dev/root ro", False),
        ("8:1", False),
    ],
)
def test_only_a_local_file_system_that_is_read_only_itself_is_immutable(tmp_path, mount, expected):
    assert answers(tmp_path, {"proc/self/mountinfo": f"{VERSION_2}\n40 1 {mount}"})["is_immutable"] == expected
