"""The models of CUDA's kernels, against samples of what an H200 asked for."""

import pytest
import torch
from plan.sweeps import BENCHMARKS, shares, swept

from trainmend.frameworks.torch.standin.kernels import rehearse
from trainmend.frameworks.torch.standin.kernels.bench import Request

aten = torch.ops.aten
# Those whose meta kernel alone gives wrong sizes or strides, or fails.
MODELLED = """
    _cdist_backward _pdist_backward _embedding_bag _embedding_bag_backward _fft_c2c _fft_c2r
    _upsample_bilinear2d_aa _weight_norm_interface abs addbmm col2im glu_backward im2col
    huber_loss_backward logical_and logical_not native_dropout_backward nll_loss_backward reflection_pad3d
    scatter_reduce smooth_l1_loss_backward topk _scaled_dot_product_efficient_attention
"""


def calls_of(name):
    return [call for call in swept.operator_calls(f'"op":"aten.{name}.') if f".{name}." in call.operator]


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def requests(op, *args, **kwargs):
    result, bench = rehearse(op, args, kwargs, swept.CARD)
    return result, [step.size for step in bench.steps if type(step) is Request]


def test_operators_take_what_they_took_on_the_gpu():
    found = shares(swept.operator_calls(most=300))
    assert found["exact"] > 0.9
    assert found["close"] > 0.96  # solvers and decompositions have no models
    assert found["strides"] > 0.98


@pytest.mark.parametrize("name", MODELLED.split())
def test_an_operator_is_close_in_every_layout(name):
    found = shares(call for call in calls_of(name) if " | torch." not in call.case)
    assert (found["close"], found["strides"]) == (1, 1)


@pytest.mark.skipif(torch.__version__ < "2.11", reason="small tables are added up atomically since 2.11")
def test_an_embeddings_gradient_is_close_for_small_tables_and_large():
    assert shares(calls_of("embedding_dense_backward"))["close"] == 1


def test_counting_makes_a_mask_and_casts_it():
    assert shares(calls_of("count_nonzero"))["exact"] == 1


def test_the_largest_of_each_tensor_is_a_scalar():
    assert shares(calls_of("_foreach_max"))["strides"] == 1


def test_batch_norms_take_what_they_took_on_the_gpu():
    found = shares(swept.layer_calls("batch_norm", most=300))
    assert found["exact"] > 0.97
    assert (found["close"], found["strides"]) == (1, 1)


def test_attention_takes_what_it_took_on_the_gpu():
    found = shares(swept.operator_calls('"case":"attention', most=100))
    assert found["exact"] > 0.9
    assert found["strides"] == 1


def test_attention_chooses_the_kernel_that_the_gpu_did(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    assert [row for row in swept.rows("attention-choices", most=400) if not swept.chooses_alike(row)] == []


@pytest.mark.parametrize(
    ("left", "right"), [((40, 16), (4, 16, 24)), ((16, 40), (40, 24)), ((4, 8, 16), (16, 40))]
)
def test_a_grouped_product_takes_its_result_alone(left, right):
    ends = torch.tensor([8, 16, 24, 40], dtype=torch.int32)
    real = aten._grouped_mm(torch.ones(left), torch.ones(right), ends)
    result, sizes = requests(aten._grouped_mm.default, meta(*left), meta(*right), ends.to("meta"))
    assert (result.shape, result.stride(), sizes) == (real.shape, real.stride(), [real.nbytes])


def test_packing_gradients_for_fsdp_takes_nothing():
    shapes = [(10, 3), (7,), (8, 2, 2)]
    real = torch._chunk_cat([torch.ones(shape) for shape in shapes], 0, 4)
    result, sizes = requests(
        aten._chunk_cat.out, [meta(*shape) for shape in shapes], 0, 4, out=meta(*real.shape)
    )
    assert (result.shape, sizes) == (real.shape, [])
