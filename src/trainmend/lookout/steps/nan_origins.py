"""The places at which a value that is not finite may first appear, and what to do about each."""

from trainmend.language import Text

LAYER = Text("layer {name} ({kind})", "层 {name}（{kind}）")
MODEL = Text("the model's own code ({kind})", "模型自身的代码（{kind}）")
LOSS = Text("the loss function ({kind})", "损失函数（{kind}）")
THE_LOSS = Text("the loss function", "损失函数")

FORWARD = Text(
    "The first to produce it was {layer}, from finite inputs and weights: look there for an overflow, "
    "or a log, root or division that meets zero or less.",
    "最先产生它的是{layer}，其输入和权重都是有限值：请检查那里是否溢出，或者 log、开方、除法遇到了零或负数。",
)
INPUT = Text(
    "It was already in the input to {kind}: check that batch and its preprocessing.",
    "{kind} 的输入里就已经有它：请检查这个 batch 及其预处理。",
)
ARITHMETIC = Text(
    "Every layer's output was finite, so it comes from the loss function's own arithmetic or its labels: "
    "look there for a log, root or division that meets zero or less.",
    "各层的输出都是有限值，因此它来自损失函数自身的运算或标签："
    "请检查那里的 log、开方、除法是否遇到了零或负数。",
)
WEIGHT = Text(
    "The weight {weight!r} of {layer} was not finite, though no gradient had been seen so: check how it was "
    "loaded, and the optimizer's learning rate and epsilon.",
    "{layer}的权重 {weight!r} 不是有限值，但此前没有发现非法梯度："
    "请检查它的加载方式，以及优化器的学习率和 epsilon。",
)
BACKWARD = Text(
    "It began at step {step} in the backward pass of {layer}, whose gradient then spoilt the weights: "
    "look there for a root, norm, power or division at zero.",
    "它始于第 {step} 步{layer}的反向传播，那里产生的梯度随后污染了权重："
    "请检查开方、范数、幂、除法是否遇到了零。",
)
SHARED = Text(
    "It began at step {step} in the gradient of {layer}, which the ranks share: look for a rank whose "
    "loss or backward pass was not finite at that step.",
    "它始于第 {step} 步{layer}的梯度，而梯度是各 rank 共享的：请找出那一步损失或反向传播出现非法值的 rank。",
)
