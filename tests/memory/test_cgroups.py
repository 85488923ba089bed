import pytest

from trainmend.memory import cgroups


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    def show(membership, files):
        for name, text in {"cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroups, "_VERSION_1", cgroups._VERSION_1._replace(root=str(tmp_path / "v1")))
    monkeypatch.setattr(cgroups, "_VERSION_2", cgroups._VERSION_2._replace(root=str(tmp_path / "v2")))
    return show


def test_a_limit_above_our_own_group(kernel):
    files = {
        "v2/job/task/memory.max": "max",
        "v2/job/task/memory.events": "oom 3\noom_kill 2",
        "v2/job/memory.max": "1000",
        "v2/job/memory.current": "700",
        "v2/job/memory.stat": "anon 600\ninactive_file 100",
        "v2/job/memory.events": "oom_kill 9",
    }
    kernel("0::/job/task", files)
    assert (cgroups.memory_left(), cgroups.oom_kills()) == ([400], 2)


def test_a_container_with_controllers_mounted_together(kernel):
    files = {
        "v1/memory.limit_in_bytes": "1000",
        "v1/memory.usage_in_bytes": "700",
        "v1/memory.stat": "total_active_file 50",
        "v1/memory.oom_control": "oom_kill 1",
    }
    kernel("3:pids:/\n2:cpu,memory:/docker/1f\n0::/", files)
    assert (cgroups.memory_left(), cgroups.oom_kills()) == ([350], 1)


def test_no_control_groups(kernel):
    assert (cgroups.memory_left(), cgroups.oom_kills()) == ([], 0)
