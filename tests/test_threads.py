"""How many cores there are to work with."""

import builtins
import io
import os

from compressor import threads


def test_a_containers_quota_limits_the_cores(monkeypatch):
    quota, real_open, exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(128)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    for content, cores in {"200000 100000": 2, "max 100000": 128}.items():

        def open_quota(path, *others, content=content, **options):
            return io.StringIO(content) if path == quota else real_open(path, *others, **options)

        monkeypatch.setattr(builtins, "open", open_quota)
        assert threads.core_count() == cores
