"""The eight ways to run out of device memory."""

from trainmend.diagnosis.catalogue.cause import Advice, Cause
from trainmend.diagnosis.catalogue.recomputation import SMALLER_BATCH
from trainmend.facts import Framework
from trainmend.language import Text

WHO_HOLDS_THE_CARD = "nvidia-smi --query-compute-apps=pid,name,used_memory --format=csv"
ALLOCATE_ON_DEMAND: dict[Framework, str] = {
    "paddle": "export FLAGS_allocator_strategy=auto_growth",
    "tensorflow": "export TF_FORCE_GPU_ALLOW_GROWTH=true",
    "jax": "export XLA_PYTHON_CLIENT_PREALLOCATE=false",
}
_IS_THE_CARD_FREE = Advice(
    Text(
        "Look at the card while your job is not running. Memory in use then is another process's.",
        "在你的任务没有运行时查看显卡：此时被占用的显存属于其他进程。",
    ),
    "nvidia-smi",
)
_EMPTYING_THE_CACHE = Text(
    "Emptying the framework's cache: this memory is held by live tensors.",
    "清空框架的显存缓存：这些显存被仍在使用的张量占着。",
)

CAUSES = (
    Cause(
        "gpu-memory.activations",
        Text("The batch's activations do not fit in GPU memory.", "显存放不下这个 batch 的激活值。"),
        Text(
            "Forward keeps each layer's output for backward. That memory grows with the batch size and the "
            "input size.",
            "前向计算会为反向传播保留每一层的输出，这部分占用随 batch size 和输入尺寸增长。",
        ),
        fixes=(
            Advice(
                Text(
                    "Train in mixed precision, which about halves the activations. With float16 (any card "
                    "before Ampere), scale the loss too.",
                    "开启混合精度训练：激活值约减半。使用 float16 时（Ampere 之前的显卡只能用它）还要开启 "
                    "loss scaling。",
                ),
                {
                    "pytorch": 'with torch.autocast("cuda", dtype=torch.bfloat16):\n    loss = ...',
                    "paddle": "with paddle.amp.auto_cast():\n    loss = ...",
                    "mindspore": 'model = Model(network, loss_fn, optimizer, amp_level="O2")',
                    "tensorflow": 'keras.mixed_precision.set_global_policy("mixed_float16")',
                },
                changes_results=True,
                unless=("mixed-precision",),
            ),
            SMALLER_BATCH,
        ),
        will_not_help=(_EMPTYING_THE_CACHE,),
        checks=(_IS_THE_CARD_FREE,),
    ),
    Cause(
        "gpu-memory.model-state",
        Text(
            "The model's weights, gradients and optimizer state do not fit in GPU memory.",
            "显存放不下模型的权重、梯度和优化器状态。",
        ),
        Text(
            "This memory depends only on the number of parameters: in float32, 12 bytes each with momentum "
            "and 16 with Adam.",
            "这部分占用只取决于参数量：float32 下，使用 momentum 时每个参数占 12 字节，"
            "使用 Adam 时占 16 字节。",
        ),
        fixes=(
            Advice(
                Text(
                    "Use a card with more memory, or shard the state across several.",
                    "换一张显存更大的卡，或把模型状态切分到多张卡上。",
                ),
                {"pytorch": "torch.distributed.fsdp.FullyShardedDataParallel(model)"},
            ),
            Advice(
                Text(
                    "Train fewer parameters (a smaller model, frozen layers, LoRA), or use an optimizer "
                    "with less state.",
                    "减少要训练的参数（更小的模型、冻结部分层、LoRA），或换用状态更少的优化器。",
                ),
                changes_results=True,
            ),
        ),
        will_not_help=(
            Text(
                "A smaller batch, or recomputation: both shrink only the activations.",
                "减小 batch size 或开启重计算：两者都只能减少激活值。",
            ),
        ),
        checks=(_IS_THE_CARD_FREE,),
    ),
    Cause(
        "gpu-memory.oversized-tensor",
        Text("One tensor is too large for the GPU.", "单个张量过大，显存放不下。"),
        Text(
            "A request this large usually comes from an unintended broadcast, a pairwise matrix, or "
            "attention over a very long input.",
            "这么大的申请通常来自意外的广播、两两计算的矩阵，或超长输入上的注意力。",
        ),
        fixes=(
            Advice(
                Text(
                    "Print the operands' shapes at the failing line. If the size is intended, compute the "
                    "result in chunks.",
                    "在出错的那一行打印各操作数的形状。如果确实需要这么大，就分块计算。",
                )
            ),
            Advice(
                Text(
                    "If it is attention, use the fused kernel, which never builds the full matrix. Rounding "
                    "changes.",
                    "如果是注意力，改用融合算子，它不会生成完整的注意力矩阵。舍入结果会有变化。",
                ),
                "torch.nn.functional.scaled_dot_product_attention(query, key, value)",
                changes_results=True,
                only=("pytorch",),
            ),
            Advice(
                Text("Cap the input's length or resolution.", "限制输入的长度或分辨率。"),
                changes_results=True,
            ),
        ),
        will_not_help=(
            Text(
                "Recomputation: the tensor must still exist once.", "重计算：这个张量仍然要完整地生成一次。"
            ),
        ),
        checks=(
            Advice(
                Text(
                    "Print the operands' shapes at the failing line, and see whether the batch size is what "
                    "makes them large.",
                    "在出错的那一行打印各操作数的形状，看是不是 batch size 让它们变得这么大。",
                )
            ),
        ),
    ),
    Cause(
        "gpu-memory.other-process",
        Text("Another process holds the GPU's memory.", "显存被其他进程占用。"),
        Text(
            "It may be someone else's job, a notebook, an earlier run that never exited, or another rank of "
            "this job.",
            "可能是别人的任务、notebook、之前没有退出的进程，或本任务的其他 rank。",
        ),
        fixes=(
            Advice(
                Text(
                    "See who holds the card, and stop it if it is yours.",
                    "查看是谁占用了显卡；如果是你自己的进程，就结束它。",
                ),
                WHO_HOLDS_THE_CARD,
            ),
            Advice(Text("Or use a free card.", "或者换一张空闲的卡。"), "export CUDA_VISIBLE_DEVICES=INDEX"),
        ),
        checks=(_IS_THE_CARD_FREE,),
    ),
    Cause(
        "gpu-memory.fragmentation",
        Text("GPU memory is free, but in pieces too small to use.", "显存还有空余，但过于零碎，无法使用。"),
        Text(
            "The allocator holds enough unused memory, but no single block of it is large enough. Inputs of "
            "changing size cause this.",
            "分配器手里的空闲显存总量足够，但没有一块足够大的连续空间。输入尺寸不断变化时容易出现。",
        ),
        fixes=(
            Advice(
                Text(
                    "Let the allocator grow its blocks (before PyTorch 2.1, use max_split_size_mb:128).",
                    "让分配器可以扩展已有的显存块（PyTorch 2.1 之前请改用 max_split_size_mb:128）。",
                ),
                "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
                only=("pytorch",),
                unless=("expandable-segments",),
            ),
            Advice(
                Text("Use CUDA's own memory pool.", "改用 CUDA 自带的显存池。"),
                "export TF_GPU_ALLOCATOR=cuda_malloc_async",
                only=("tensorflow",),
            ),
            Advice(
                Text(
                    "Pad inputs to a few fixed sizes, so that blocks are reused.",
                    "把输入填充到少数几种固定尺寸，让显存块可以复用。",
                ),
                changes_results=True,
            ),
        ),
        checks=(
            Advice(
                Text(
                    "Apply the first fix. If it then fails with little reserved memory unused, the job is "
                    "simply too large.",
                    "先应用第一条修复。如果仍然失败，且已预留却未使用的显存很少，说明任务本身就太大。",
                )
            ),
        ),
    ),
    Cause(
        "gpu-memory.leak",
        Text("GPU memory grows from step to step until none is left.", "显存随训练步数不断增长，直到耗尽。"),
        Text(
            "Something keeps each step's tensors alive, often a loss or an output that is stored with its "
            "graph.",
            "有东西一直引用着每一步的张量，常见的是把 loss 或输出连同计算图一起存了下来。",
        ),
        fixes=(
            Advice(
                Text(
                    "Keep numbers, not tensors, from one step to the next, and build no new graph inside "
                    "the loop.",
                    "跨步只保存数值，不要保存张量，也不要在循环里构建新的计算图。",
                ),
                {
                    "pytorch": "total += loss.item()\noutputs.append(output.detach().cpu())",
                    "paddle": "total += float(loss)",
                },
            ),
            Advice(
                Text(
                    "If you build a model for each fold or trial, release the last one first.",
                    "如果每一折或每次试验都新建模型，请先释放上一个。",
                ),
                "keras.backend.clear_session()",
                only=("tensorflow",),
            ),
        ),
        will_not_help=(Text("A smaller batch: it only fails later.", "减小 batch size：只会推迟失败。"),),
        checks=(
            Advice(
                Text(
                    "Print the allocated memory after each step. A leak climbs; a large batch is a single "
                    "spike.",
                    "每步结束后打印已分配的显存：泄漏会持续上涨，而过大的 batch 只是一次尖峰。",
                ),
                {
                    "pytorch": "print(torch.cuda.memory_allocated())",
                    "paddle": "print(paddle.device.cuda.memory_allocated())",
                    "tensorflow": 'print(tf.config.experimental.get_memory_info("GPU:0"))',
                },
            ),
        ),
    ),
    Cause(
        "gpu-memory.preallocation",
        Text(
            "A limit or an up-front reservation left too little GPU memory.",
            "显存上限或预先占用的显存导致可用显存不足。",
        ),
        Text(
            "The framework either takes most of the card at the start, leaving none for cuDNN or a second "
            "framework, or is capped below what the job needs.",
            "框架要么在启动时就占走了大部分显存，没给 cuDNN 或另一个框架留余地；要么被限制得低于任务所需。",
        ),
        fixes=(
            Advice(
                Text("Have the framework take memory as it needs it.", "让框架按需申请显存。"),
                ALLOCATE_ON_DEMAND,
                only=tuple(ALLOCATE_ON_DEMAND),
                unless=("memory-growth",),
            ),
            Advice(
                Text("Raise or remove any cap on the process's memory.", "调高或去掉对进程显存的限制。"),
                {"pytorch": "torch.cuda.set_per_process_memory_fraction(1.0)"},
            ),
        ),
        checks=(_IS_THE_CARD_FREE,),
    ),
    Cause(
        "gpu-memory.resident-data",
        Text("Data that is kept on the GPU fills its memory.", "常驻显存的数据占满了显存。"),
        Text(
            "A whole data set, a large constant or all of an evaluation's outputs is on the card at once, "
            "whatever the batch size.",
            "整个数据集、很大的常量或评估的全部输出被一次性放在了显卡上，与 batch size 无关。",
        ),
        fixes=(
            Advice(
                Text(
                    "Keep the data on the host, and copy one batch at a time.",
                    "把数据留在主机内存里，每次只拷贝一个 batch。",
                ),
                {
                    "pytorch": "for inputs, targets in loader:\n"
                    "    inputs, targets = inputs.to(device), targets.to(device)",
                    "tensorflow": 'with tf.device("CPU"):\n'
                    "    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH_SIZE)",
                },
            ),
        ),
        checks=(_IS_THE_CARD_FREE,),
    ),
)
