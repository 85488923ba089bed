"""Every signature has a line that fires it, and a near miss that must not."""

import pytest

from trainmend.logs.pages import paginate
from trainmend.logs.signatures import SIGNATURES

CASES = {
    # memory
    "pytorch-gpu-allocation": ("CUDA out of memory. Tried to allocate 2 GiB", "I get CUDA out of memory."),
    "pytorch-gpu-allocation-without-figures": (
        "Error: CUDA out of memory",
        "Error: CUDA out of memory, skipping",
    ),
    "paddle-gpu-allocation": ("Out of memory error on GPU 1.", "Out of memory error on CPU"),
    "mindspore-device-allocation": ("Memory not enough:", "[WARNING] Memory not enough, trying to free"),
    "tensorflow-gpu-allocation": (
        "OOM when allocating tensor on GPU:0",
        "OOM when allocating tensor on device:CPU",
    ),
    "tensorflow-cpu-allocation": (
        "OOM when allocating tensor on device:CPU",
        "OOM when allocating tensor on GPU:0",
    ),
    "tensorflow-allocator": (
        "(GPU_0_bfc) ran out of memory trying to allocate 1.5GiB",
        "(GPU_0_bfc) ran out of memory trying to allocate 1.5GiB, this is not a failure",
    ),
    "tensorflow-input-copy": ("Dst tensor is not initialized.", "Tensor is not initialized."),
    "xla-allocation": (
        "Out of memory while trying to allocate 64 bytes",
        "Out of memory allocating 64 bytes",
    ),
    "cuda-allocation": ("CUDA error: out of memory", "failed to allocate 9.5G: CUDA_ERROR_OUT_OF_MEMORY"),
    "gpu-busy": ("all CUDA-capable devices are busy or unavailable", "Device or resource busy"),
    "reservation-failed": ("Insufficient GPU memory to allocation.", "Insufficient permissions"),
    "pytorch-cpu-allocation": (
        "DefaultCPUAllocator: can't allocate memory",
        "c10::DefaultCPUAllocator::allocate",
    ),
    "host-allocation": ("OSError: [Errno 12] Cannot allocate memory", "OSError: [Errno 122] Disk quota"),
    "python-allocation": ("numpy._ArrayMemoryError: Unable to allocate", "torch.OutOfMemoryError: CUDA"),
    "onednn-primitive": ("could not create a primitive", "could not create a primitive descriptor for"),
    "oom-killer": ("Reason: OOMKilled", '"OOMKilled": false'),
    "shared-memory": ("might be caused by insufficient shared memory (shm)", "use_shared_memory: True"),
    # data
    "path-missing": (
        "No such file or directory: 'a'",
        "cannot open shared object file: No such file or directory",
    ),
    "path-missing-raised": (
        "FileNotFoundError: data/train",
        "FileNotFoundError: Couldn't find any class folder",
    ),
    "path-does-not-exist": ("ValueError: file a/b.txt does not exist", "out/ does not exist, creating it"),
    "empty-tensor": ("argmax of an empty sequence", "an empty sequence was skipped"),
    "empty-shape-in-error": (
        "ValueError: bad input, shape = [0, 4]",
        "ValueError: bad input, shape = [10, 4]",
    ),
    "empty-dataset": ("but got num_samples=0", "num_samples=0.5"),
    "file-undecodable": ("OSError: image file is truncated", "WARNING image file is truncated, ignoring it"),
    "label-out-of-range": ("IndexError: index out of range in self", "IndexError: list index out of range"),
    "target-out-of-bounds": ("Target 12 is out of bounds.", "Target 12 reached"),
    "lookup-out-of-range": ("indices[3,1] = 900 is not in [0, 900)", "rate is not in [0, 1)"),
    "samples-differ": ("stack expects each tensor to be equal size", "stack expects a non-empty TensorList"),
    "annotation-invalid": ("labels require 5 columns", "ignoring corrupt label: labels require 5 columns"),
    "loader-timed-out": ("DataLoader timed out after 30 seconds", "DataLoader(timeout=30)"),
    "sample-is-none": ("img(a.jpg) is None, pass it.", "checkpoint is None"),
    "sample-skipped": ("cannot read a.png, skipping", "Skipping validation"),
    # model
    "pytorch-shapes": ("mat1 and mat2 shapes cannot be multiplied", "mat1 and mat2 must have the same dtype"),
    "paddle-shapes": ("Broadcast dimension mismatch.", "Broadcast parameters from rank 0"),
    "paddle-reshape": ("The 'shape' in ReshapeOp is invalid.", "paddle::operators::ReshapeOp::InferShape"),
    "mindspore-shapes": (
        "For 'MatMul' the input dimensions must be equal",
        "the input dimensions are 3 x 32",
    ),
    "tensorflow-shapes": ("Incompatible shapes: [8] vs. [9]", "Incompatible versions"),
    "keras-loss-shapes": ("Shapes (None, 1) and (None, 3) are incompatible", "Shapes (8, 1) and (8, 3)"),
    "array-shapes": (
        "operands could not be broadcast together",
        "the weights could not be broadcast to rank 1",
    ),
    "dtypes-differ": ("cannot compute Mul as input #1 was expected", "cannot compute the metric"),
    "input-type-differs": (
        "Input type (torch.cuda.HalfTensor) and weight type (torch.cuda.FloatTensor)",
        "Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor)",
    ),
    "input-device-differs": (
        "Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor)",
        "Input type (double) and bias type (float)",
    ),
    "devices-differ": (
        "Expected all tensors to be on the same device",
        "Expected all tensors to be contiguous",
    ),
    "weights-differ": ("Key w not found in checkpoint", "WARNING: w not found in checkpoint"),
    "checkpoint-unreadable": ("PytorchStreamReader failed reading zip", "PytorchStreamWriter failed writing"),
    "unpickling-refused": (
        "Unsupported global: GLOBAL argparse.Namespace",
        "FutureWarning: weights_only=False",
    ),
    "graph-reused": ("Trying to backward through the graph a second time", "backward(retain_graph=True)"),
    "saved-tensor-modified": ("has been modified by an inplace operation", "ReLU(inplace=True)"),
    "no-gradient": ("No gradients provided for any variable", "Gradients do not exist for variables"),
    "non-finite-loss": ("loss: nan", "loss info follows"),
    "non-finite-raised": ("Tensor had NaN values", "Tensor had 3 values"),
    # environment
    "driver-unusable": ("CUDA driver version is insufficient", "CUDA driver version is 12.4"),
    "no-kernel-for-gpu": ("no kernel image is available", "kernel version 4.15 is below the recommended"),
    "versions-clash": (
        "ImportError: x.so: undefined symbol: _ZN2at",
        "UserWarning: x.so: undefined symbol: _ZN2at",
    ),
    "name-not-in-library": (
        "AttributeError: module 'numpy' has no attribute 'int'",
        "AttributeError: module 'config' has no attribute 'lr'",
    ),
    "import-not-in-library": (
        "ImportError: cannot import name 'a' from 'b' (/v/site-packages/b.py)",
        "ImportError: cannot import name 'a' from 'b' (/project/b.py)",
    ),
    "module-missing": ("ModuleNotFoundError: No module named 'cv2'", "No module named 'apex', using torch"),
    "library-missing": (
        "ImportError: libGL.so.1: cannot open shared object file",
        "Could not load dynamic library; libnvinfer.so.7: cannot open shared object file",
    ),
    "library-not-loaded": ("ImportError: DLL load failed", "UserWarning: DLL load failed"),
    "gpu-not-available": (
        "Torch not compiled with CUDA enabled",
        "Torch was not compiled with flash attention",
    ),
    "gpu-skipped": ("Skipping registering GPU devices...", "GPU available: True (cuda), used: True"),
    "download-failed": ("Max retries exceeded with url: /a", "wandb: Max retries exceeded with url: /a"),
    "build-failed": ("ninja: build stopped: subcommand failed.", "ninja: no work to do."),
    "operator-unsupported": ("\"topk\" not implemented for 'Half'", "\"nll_loss\" not implemented for 'Int'"),
    "operator-given-wrong-dtype": (
        "\"nll_loss\" not implemented for 'Int'",
        "\"topk\" not implemented for 'Half'",
    ),
    "cudnn-failed": ("CUDNN_STATUS_EXECUTION_FAILED", "UserWarning: Plan failed: CUDNN_STATUS_NOT_SUPPORTED"),
    "cudnn-no-algorithm": ("Failed to get convolution algorithm.", "Trying another convolution algorithm"),
    "cublas-failed": ("CUBLAS_STATUS_ALLOC_FAILED", "CUBLAS_STATUS_SUCCESS"),
    "device-assertion": ("CUDA error: device-side assert triggered", "to enable device-side assertions"),
    "illegal-access": ("an illegal memory access was encountered", "illegal option"),
    "hardware-fault": ("uncorrectable ECC error encountered", "Volatile Uncorr. ECC"),
    # distributed
    "collectives-differ": ("Detected mismatch between collectives on ranks", "Detected 4 ranks"),
    "unused-parameters": (
        "Please set find_unused_parameters=True",
        "find_unused_parameters=True was specified",
    ),
    "collective-timed-out": ("Timed out waiting 9000ms for recv operation", "timeout: 9000ms"),
    "port-in-use": ("OSError: Address already in use", "[W socket.cpp:436] Address already in use"),
    "rendezvous-failed": ("RendezvousTimeoutError", "Rendezvous complete for workers"),
    "transport-failed": ("ncclSystemError: System call failed", "NCCL INFO NET/IB : No device found."),
    "wrong-device-index": ("CUDA error: invalid device ordinal", "device ordinal: 0"),
    "reader-failed": ("Blocking queue is killed", "Blocking queue is closed"),
    "worker-vanished": ("worker (pid(s) 7) exited unexpectedly", "worker (pid 7) exited"),
    "peer-failed": ("Connection closed by peer", "Connected to 3 peer ranks"),
    # process
    "bad-option": ("a.py: error: unrecognized arguments: --x", "ignoring unrecognized arguments: --x"),
    "api-misused": ("Cannot re-initialize CUDA in forked subprocess", "The current process just got forked"),
    "disk-full": ("No space left on device", "write to </torch_1_2>: No space left on device"),
    "cancelled": ("CANCELLED AT 10:00 DUE TO TIME LIMIT", "TIME LIMIT is 4:00:00"),
    "interrupted": ("KeyboardInterrupt", "except KeyboardInterrupt:"),
    "terminated": ("JOB 7 CANCELLED AT 10:00", "Sending process 7 closing signal SIGTERM"),
    "shell-terminated": ("step 3\nTerminated", "Terminated episodes: 4"),
    "exit-code-terminated": ("exitcode: -15", "exitcode: -150"),
    "shell-killed": ("run.sh: line 3: 812 Killed python a.py", "it gets Killed sometimes"),
    "exit-code-killed": ("exited with code 137", "exited with code 1"),
    "sigkill": ("terminated with signal SIGKILL", "Sending process 7 closing signal SIGKILL"),
    "mpirun-killed": ("rank 2 with PID 5 exited on signal 9", "rank 2 with PID 5 exited on signal 6"),
    "worker-killed": ("is killed by signal: Killed.", "is killed by signal: Bus error."),
    "paddle-rank-crashed": (
        "Container rank 1 status failed code -6",
        "Container rank 1 status failed code 1",
    ),
    "crashed": ("Segmentation fault", "Segmentation loss 0.3"),
    "exit-code-crashed": ("exitcode  : -11", "exitcode  : 11"),
    # context
    "uses-pytorch": ("site-packages/torch/nn", "/home/torchbearer/a.py"),
    "uses-paddle": ("paddle::platform", "a paddle and a ball"),
    "uses-mindspore": ("mindspore/ccsrc", "mindful"),
    "uses-tensorflow": ("tensorflow/core", "tensorboard"),
    "uses-jax": ("jaxlib", "/home/ajax/a.py"),
    "pytorch-version": ("torch-2.1.0+cu118", "pytorch-lightning-1.9"),
    "python-version": ("lib/python3.8/site-packages", "/usr/bin/python -u"),
    "cuda-runtime-version": ("Runtime API Version: 11.2", "Driver API Version: 11.2"),
    "cuda-driver-version": ("Driver API Version: 11.2", "Runtime API Version: 11.2"),
    "cudnn-version": ("cuDNN Version: 8.1.", "cuDNN version: Could not collect"),
    "compute-capability": ("GPU Compute Capability: 8.6", "compute capability: unknown"),
    "pytorch-before-2.4": ("torch.cuda.OutOfMemoryError: CUDA", "torch.OutOfMemoryError: CUDA"),
    "gpu-listed": ("initialized for platform CUDA", "initialized for platform Host"),
    "host-listed": ("initialized for platform Host", "initialized for platform CUDA"),
    "gpu-free-at-start": ("totalMemory: 8.0GiB freeMemory: 1.2GiB", "totalMemory: 8.0GiB"),
    "gpu-free-at-failure": ("Memory usage: 10 bytes free, 90 bytes total.", "Memory usage: 10 bytes"),
    "mixed-precision-option": ("use_amp : True", "use_fp16 : False"),
    "mixed-precision-flag": ("train.py --amp --eval", "train.py --fp16 False"),
    "mixed-precision-in-use": ("mindspore/train/amp.py", "mindspore/nn/wrap/loss_scale.py"),
    "recompute-option": ("gradient_checkpointing=True", "gradient_checkpointing=False"),
    "recompute-in-use": ("site-packages/torch/utils/checkpoint.py", "ppdet/utils/checkpoint.py"),
    "budget-in-use": ("trainmend run --memory 8GB a.py", "trainmend run --memory SIZE a.py"),
    "expandable-segments": ("CONF=expandable_segments:True", "try setting CONF=expandable_segments:True"),
    "memory-growth": ("allow_growth: true", "allow_growth: false"),
    "auto-growth": ("FLAGS_allocator_strategy=auto_growth", "FLAGS_allocator_strategy=naive_best_fit"),
    "no-preallocation": ("XLA_PYTHON_CLIENT_PREALLOCATE=false", "XLA_PYTHON_CLIENT_PREALLOCATE=true"),
    "batch-size": ("batch_size设为32", "test_batch_size : 8"),
    "finite-loss": ("loss is 0.25", "loss_scale: 1024.0"),
    "epoch-counter": ("Epoch [3/10]", "num_epochs : 200"),
    "step-counter": ("global_step 40", "print_step : 10"),
    "training-finished": ("Training complete.", "Training started."),
    "finished": ("3 epochs completed in 0.2 hours", "Finished loading weights"),
    "said-done": ("saved\nDone.", "Done loading the data"),
    "native-parameter-creation": ("paddle::Parameter::enableType()", "paddle::Parameter::getBuf()"),
    "native-forward": ("paddle::NeuralNetwork::forward()", "paddle::NeuralNetwork::backward()"),
    "native-backward": ("paddle::NeuralNetwork::backward()", "paddle::NeuralNetwork::forward()"),
    "operator-backward": ("node:Gradients/Default/Conv2D", "node:Default/Conv2D"),
    "operator-optimizer": ("Default/optimizer-Adam/Mul", "optimizer: Adam"),
    "operator-initializer": ("node fc/kernel/Initializer/random_uniform", "node fc/MatMul"),
    "feature-map": ("output for p: c = 8, h = 4, w = 4", "output for p is saved"),
    "keras-feature-map": ("p (MaxPooling2D) (None, 4, 4, 8)", "calling layer p (MaxPooling2D)"),
    "summary-feature-map": ("MaxPool2d-9  [-1, 8, 4, 4]", "node:Default/Conv2D-op4"),
    "memory-reading": ("max mem: 812MB", "out of memory: 812MB"),
    # noise
    "deprecation": ("tf.Session is deprecated", "the deprecated flag"),
    "cpu-instructions": ("Your CPU supports instructions that", "Illegal instruction"),
    "not-an-eof": ("The following exception is not an EOF exception.", "EOFError"),
    "queue-statistics": ("~DataQueueOp] preprocess_batch: 2", "DataQueueOp] push failed"),
    "plugin-registration": ("Unable to register cuFFT factory", "Unable to register the model"),
    "tensorrt": (
        "Could not load dynamic library 'libnvinfer.so.7'",
        "Could not load dynamic library 'libcudnn",
    ),
    "numa": ("successful NUMA node read from SysFS", "NUMA binding failed"),
    "workspace": ("The caller indicates that this is not a failure", "ran out of memory"),
    "loss-scale": ("Gradient overflow.  Skipping step", "OverflowError"),
    "omp-threads": ("Setting OMP_NUM_THREADS environment variable", "OMP: Error #15"),
    "process-group": ("destroy_process_group() was not called", "init_process_group() was not called"),
    "complains-of-memory": ("it ran out of GPU memory", "zoom 2 is out of range"),
    "complains-that-memory-fills": ("the GPU memory fills up", "the GPU memory is 8 GB"),
    "complains-of-memory-in-chinese": ("总是显存不够", "显存是 16G"),
    "complains-at-small-batch": ("my batch size is already small", "my batch size is 128"),
    "complains-at-small-batch-adjective": ("with a smaller batch", "reduce_batch_norm"),
    "complains-even-at-batch": ("even with one image per batch", "even with two cards"),
    "complains-of-failure": ("then it crashes", "then it trains"),
}


def fires(signature, text):
    [page] = paginate("log", [text])
    starts = [(text.find(anchor), len(anchor)) for anchor in signature.anchors if anchor in text]
    return any(signature.confirm(page, start, start + length) for start, length in starts)


def test_every_signature_has_a_name_of_its_own_and_a_case():
    assert sorted(signature.name for signature in SIGNATURES) == sorted(CASES)


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.name)
def test_it_fires_and_its_near_miss_does_not(signature):
    line, near_miss = CASES[signature.name]
    assert fires(signature, line)
    assert not fires(signature, near_miss)
