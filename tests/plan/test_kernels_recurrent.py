"""Recurrent layers through cuDNN, against samples of what an H200 asked for."""

import pytest
from plan.sweeps import shares, swept

DROPOUT_STATE = 6_488_064  # on the H200


def test_reserves_and_workspaces_are_those_of_the_gpu():
    found = shares(swept.layer_calls("recurrent", most=500))
    assert found["exact"] > 0.8  # the others mostly lack a few bytes of padding
    assert found["close"] > 0.99
    assert found["strides"] == 1


@pytest.mark.parametrize("dtype", ["float32", "autocast"])
def test_a_layer_makes_the_gpus_requests_in_order(dry, dtype):
    wanted = {"cell": "LSTM", "layers": 2, "hidden": 256, "dtype": dtype, "dropout": 0, "projection": 0}
    wanted |= dict.fromkeys(("training", "cudnn", "bias", "bidirectional", "batch_first"), True)
    wanted |= dict.fromkeys(("packed", "single"), False)
    rows = swept.rows("norms-and-recurrent", '"hidden":256,')
    row = next(row for row in rows if wanted.items() <= row["case"].items())
    case = row["case"]
    recording = dry(f"""
        layer = nn.LSTM({case["inputs"]}, 256, 2, bidirectional=True, batch_first=True).cuda()
        x = R({case["batch"]}, {case["steps"]}, {case["inputs"]}).requires_grad_()
        half = {dtype == "autocast"}
        gradient = R(*x.shape[:2], 512).to(torch.float16 if half else torch.float32)
        with torch.autocast("cuda", torch.bfloat16, enabled=half):
            y = layer(x)[0]
        torch.autograd.grad(y, [x, *layer.parameters()], gradient)
    """)
    measured = [event for call in row["calls"] for event in call["events"] if event > 0]
    sizes = [block.size for block in recording.blocks]
    assert sizes[-len(measured) :] == pytest.approx(measured, abs=64)


def test_every_run_takes_the_dropout_state_once(dry):
    for _ in range(2):
        recording = dry("""
            layer = nn.GRU(8, 8, 2, dropout=0.5).cuda()
            train(layer, lambda: layer(R(4, 2, 8))[0].sum())
        """)
        assert [block.size for block in recording.blocks].count(DROPOUT_STATE) == 1
