"""The variables in a failing job's frames."""

import collections
import dataclasses
import runpy

import numpy as np
import pytest
from PIL import Image

from trainmend.lookout.post import Post
from trainmend.lookout.scene.capture import scene_of
from trainmend.observed import LiveTensors, Samples


def scene_after(action, *args, post=None):
    with pytest.raises(
        (ArithmeticError, LookupError, MemoryError, OSError, RuntimeError, ValueError)
    ) as caught:
        action(*args)
    return scene_of(caught.value, post or Post())


def shapes(scope):
    return {variable.name: variable.shape for variable in scope.variables}


def test_the_failing_lines_names_come_first_and_the_innermost_frame():
    def inner(batch):
        unrelated, bias = np.zeros(7), np.zeros(2)
        return np.add(
            batch["x"],
            bias,
        ), unrelated

    def outer():
        picture = Image.new("RGB", (5, 4))
        return inner({"labels": np.zeros(1, np.int64), "x": np.zeros(3)}), picture

    first, second = scene_after(outer).scopes
    assert list(shapes(first)) == ["batch['x']", "bias", "unrelated", "batch['labels']"]
    assert (first.place.function, first.variables[3].dtype) == ("inner", "int64")
    assert [(each.name, each.shape, each.dtype) for each in second.variables] == [
        ("picture", (5, 4), "PIL RGB")
    ]


def test_it_looks_one_level_into_records_and_shows_the_odd_item():
    @dataclasses.dataclass(slots=True)
    class Sample:
        image: object

    def collate():
        sample, pair = Sample(np.zeros(1)), collections.namedtuple("Pair", "x y")(np.zeros(2), None)
        tokens, deep = collections.UserDict(ids=np.zeros(3)), [[np.zeros(4)]]
        rows = [np.zeros(6 if index == 41 else 5) for index in range(64)]
        np.stack(rows)
        return sample, pair, tokens, deep

    assert shapes(scene_after(collate).scopes[0]) == {
        "rows[0]": (5,), "rows[41]": (6,), "sample.image": (1,), "pair.x": (2,), "tokens['ids']": (3,),
    }  # fmt: skip


def test_none_of_the_jobs_code_runs():
    ran = []

    def spy(*args):
        ran.append(args)

    hooks = ("__getattr__", "__repr__", "__str__", "__iter__", "__len__", "__getitem__", "items", "__bool__")
    body = {
        **dict.fromkeys(hooks, spy),
        **dict.fromkeys(("shape", "dtype", "__class__", "fc"), property(spy)),
    }
    things = [type("Spy", (base,), body)() for base in (object, dict, list)]
    things.append(np.zeros(3).view(type("Spy", (np.ndarray,), body)))

    def fail(plain, table, row, array):
        return 1 / 0 + plain.fc.weight + table["x"] + row[0] + array.shape

    assert shapes(scene_after(fail, *things).scopes[0]) == {"array": (3,)}
    assert not ran


def test_it_follows_a_chain_and_stays_small():
    def recurse(depth, x):
        table = {f"a{index}": {"b": x} for index in range(100)} | {
            index: np.zeros(index) for index in range(99)
        }
        return recurse(depth - 1, x) if depth else table["missing"]

    def wrap():
        mask = np.zeros(9)
        try:
            recurse(200, np.zeros(2))
        except KeyError as error:
            raise RuntimeError(len(mask)) from error

    scopes = scene_after(wrap).scopes
    assert [scope.place.function for scope in scopes] == ["recurse", "wrap"]
    assert len(scopes[0].variables) <= 16


def test_an_installed_package_stands_in_for_the_user(tmp_path):
    path = tmp_path / "site-packages" / "app" / "train.py"
    path.parent.mkdir(parents=True)
    path.write_text("import numpy as np\nweights = np.zeros((2, 3))\nnp.linalg.inv(weights)\n")
    (scope,) = scene_after(runpy.run_path, str(path)).scopes
    assert (scope.place.line, shapes(scope)) == (3, {"weights": (2, 3)})


def throw(error):
    raise error


_ON_HOST, _ON_CARD = (LiveTensors(4, 1, (1,), "float32", device) for device in ("cpu", "cuda:0"))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError(), (_ON_HOST,)),
        (OSError(12, "Cannot allocate memory"), (_ON_HOST,)),
        (RuntimeError("DefaultCPUAllocator: not enough memory"), (_ON_HOST,)),
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), (_ON_CARD,)),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), (_ON_CARD,)),
        (MemoryError("ResourceExhaustedError: Out of memory error on GPU 0."), (_ON_CARD,)),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), ()),
        (KeyError("room"), ()),
    ],
)
def test_tensors_are_listed_only_where_memory_ran_out(error, expected):
    post = Post(live_tensors=lambda: [_ON_HOST, _ON_CARD])
    assert scene_after(throw, error, post=post).tensors == expected


def test_a_part_that_fails_costs_only_itself():
    post = Post(samples=lambda: Samples((3, 4)), live_tensors=lambda: throw(MemoryError()))
    scene = scene_after(lambda x: throw(MemoryError()), np.zeros(2), post=post)
    assert (scene.samples.indices, scene.tensors, shapes(scene.scopes[0])) == ((3, 4), (), {"x": (2,)})
