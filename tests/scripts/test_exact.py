"""Real training scripts give the same bits when most of what they save is dropped."""

import pytest
from scripts import gan, handmade, lit, lora
from squeezing import assert_exact


@pytest.mark.parametrize(
    "arguments", [{}, {"bf16": True}, {"gradient_checkpointing": True}], ids=lambda each: "".join(each)
)
def test_trainer_with_lora(arguments):
    assert_exact(
        lambda: lora.train(**arguments), allowance=0 if "gradient_checkpointing" in arguments else 1 << 16
    )


@pytest.mark.parametrize(
    "options", [{}, {"precision": "bf16-mixed"}, {"accumulate_grad_batches": 2}], ids="".join
)
def test_lightning(options):
    assert_exact(lambda: lit.train(**options))


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet", "ssdlite"])
def test_torchvisions_detectors(name):
    pytest.importorskip("torchvision")
    from scripts import detectors

    assert_exact(lambda: detectors.train(getattr(detectors, name)), allowance=1 << 18)


@pytest.mark.parametrize("model", ["dense", "monolith"])
def test_models_without_blocks(model):
    assert_exact(lambda: handmade.train(model))


def test_a_gan():
    assert_exact(gan.train)
