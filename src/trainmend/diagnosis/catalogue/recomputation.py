"""Each framework's own way to trade activations for compute, with the trap that it has."""

from trainmend.diagnosis.catalogue.cause import Advice
from trainmend.language import Text

_ALREADY = ("recompute", "budget")
_BATCHNORM_TWICE = Text(
    "Recompute each large block's activations in backward instead of keeping them. The batch size and the "
    "gradients stay the same, but BatchNorm's running statistics are updated twice a step.",
    "对较大的模块开启重计算：反向时重新算出激活值，而不是一直保留。batch size 和梯度都不变，"
    "但 BatchNorm 的滑动统计量每步会更新两次。",
)

STOCK_RECOMPUTATION = (
    Advice(
        _BATCHNORM_TWICE,
        {
            "pytorch": "from torch.utils.checkpoint import checkpoint\n"
            "x = checkpoint(block, x, use_reentrant=False)",
            "paddle": "from paddle.distributed.fleet.utils import recompute  # Paddle 2+\n"
            "x = recompute(block, x, use_reentrant=False)",
        },
        changes_results=True,
        only=("pytorch", "paddle"),
        unless=_ALREADY,
    ),
    Advice(
        Text(
            "Recompute the activations of the network's repeated cells (BLOCKS) in backward: the batch size "
            "stays "
            "as it is. Exempt BatchNorm, or its statistics are updated twice. Use graph mode: in PyNative "
            "mode a recomputed Dropout can draw a new mask, and the gradients are then wrong.",
            "对网络中重复的模块（BLOCKS）开启重计算：反向时重新算出激活值，batch size 保持不变。"
            "要把 BatchNorm 排除在外，"
            "否则其统计量会更新两次。请使用 Graph 模式：PyNative 模式下重计算的 Dropout 可能生成新的掩码，"
            "导致梯度出错。",
        ),
        "for block in BLOCKS:\n"
        "    block.recompute()\n"
        "    for _, cell in block.cells_and_names():\n"
        "        if isinstance(cell, nn.BatchNorm2d):\n"
        "            cell.bn_train.recompute(False)",
        only=("mindspore",),
        unless=_ALREADY,
    ),
    Advice(
        Text(
            "Recompute large blocks in backward, which keeps the batch size. Wrap only blocks without "
            "Dropout or BatchNorm: the replay draws a new mask, which makes the gradients wrong, and "
            "updates statistics twice.",
            "对较大的模块开启重计算，batch size 保持不变。只包装不含 Dropout 和 BatchNorm 的模块："
            "重算时会生成新的掩码而使梯度出错，统计量也会更新两次。",
        ),
        "x = tf.recompute_grad(block)(x)",
        only=("tensorflow",),
        unless=_ALREADY,
    ),
    Advice(
        Text(
            "Recompute each block in backward, which keeps the batch size. One checkpoint around the whole "
            "loss saves nothing.",
            "对每个模块分别开启重计算，batch size 保持不变。只在整个损失函数外面包一层省不了内存。",
        ),
        "x = jax.checkpoint(block)(params, x)",
        only=("jax",),
        unless=_ALREADY,
    ),
)

SMALLER_BATCH = Advice(
    Text(
        "Use a smaller batch and accumulate gradients. BatchNorm, and any loss across samples, then see "
        "fewer samples.",
        "减小 batch size 并累积梯度。BatchNorm 以及跨样本的损失每次看到的样本会变少。",
    ),
    changes_results=True,
)
NO_GRADIENTS_IN_EVALUATION = Advice(
    Text(
        "If evaluation runs with gradients on, turn them off: it keeps activations for a backward pass that "
        "never comes.",
        "如果评估时没有关闭梯度，请关闭：否则会为并不存在的反向传播保留激活值。",
    ),
    {"pytorch": "with torch.no_grad():\n    ...", "paddle": "with paddle.no_grad():\n    ..."},
    only=("pytorch", "paddle"),
)
