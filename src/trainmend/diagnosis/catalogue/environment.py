"""Causes in what is installed."""

from trainmend.diagnosis.catalogue.cause import Advice, Cause
from trainmend.facts import Framework, Kind
from trainmend.language import Text

LIST_GPUS: dict[Framework, str] = {
    "pytorch": 'python -c "import torch; print(torch.__version__, torch.cuda.is_available())"',
    "paddle": 'python -c "import paddle; paddle.utils.run_check()"',
    "mindspore": "python -c \"import mindspore as ms; ms.set_context(device_target='GPU'); ms.run_check()\"",
    "tensorflow": 'python -c "from tensorflow.python.client import device_lib as d; '
    'print(d.list_local_devices())"',
    "jax": 'python -c "import jax; print(jax.devices())"',
}

CAUSES = (
    Cause(
        "env.driver",
        Text(
            "The NVIDIA driver is missing, broken or too old for this build.",
            "NVIDIA 驱动缺失、异常，或对当前框架来说版本过低。",
        ),
        Text(
            "The framework brings its own CUDA runtime, but needs a working driver that supports it.",
            "框架自带 CUDA 运行时，但需要一个能正常工作且支持该版本的驱动。",
        ),
        fixes=(
            Advice(
                Text(
                    "Run this. If it fails, reboot or reinstall the driver. If its CUDA version is below "
                    "the framework's, upgrade the driver or install the framework's build for that version.",
                    "运行下面的命令。如果失败，请重启或重装驱动；如果显示的 CUDA 版本低于框架所需，"
                    "请升级驱动，或安装对应该版本的框架。",
                ),
                "nvidia-smi",
            ),
        ),
        will_not_help=(
            Text(
                "Installing another CUDA toolkit: it is not the driver.",
                "另装一个 CUDA Toolkit：它不是驱动。",
            ),
        ),
    ),
    Cause(
        "env.gpu-architecture",
        Text("This build has no code for this GPU's architecture.", "当前安装的版本不支持这张显卡的架构。"),
        Text(
            "The card is newer or older than those that the framework or an extension was compiled for.",
            "显卡比框架或扩展编译时所支持的架构更新或更旧。",
        ),
        fixes=(
            Advice(
                Text(
                    "Install a build that supports the card's compute capability, and rebuild any CUDA "
                    "extensions.",
                    "安装支持该显卡算力的版本，并重新编译所有 CUDA 扩展。",
                ),
                "nvidia-smi --query-gpu=name,compute_cap --format=csv",
            ),
        ),
    ),
    Cause(
        "env.library-version",
        Text("Installed libraries' versions do not match.", "已安装的库版本不匹配。"),
        Text(
            "The code, or a compiled library, expects another version than the one that was loaded.",
            "代码或某个已编译的库所需要的版本，与实际加载的版本不一致。",
        ),
        fixes=(
            Advice(
                Text(
                    "Since PyTorch 2.6, loading accepts only plain weights by default. If you trust the "
                    "file, allow the rest: it can run code.",
                    "从 PyTorch 2.6 起，默认只加载纯权重。如果你信任这个文件，"
                    "可以放开限制（它能执行任意代码）。",
                ),
                "torch.load(PATH, weights_only=False)",
                when=(Kind.UNPICKLING_REFUSED,),
            ),
            Advice(
                Text(
                    "If the name is spelled right, this version does not have it. Install the version that "
                    "the code was written for, or use the new name.",
                    "如果名字没有拼错，那就是当前版本里没有它。请安装代码所对应的版本，或改用新的名字。",
                ),
                when=(Kind.NAME_NOT_IN_LIBRARY,),
            ),
            Advice(
                Text(
                    "Install the framework and its companions together in a fresh environment, rebuild "
                    "extensions against it, and take other CUDA copies off LD_LIBRARY_PATH.",
                    "在全新的环境里一并安装框架及其配套库，基于它重新编译扩展，"
                    "并从 LD_LIBRARY_PATH 中去掉其他 CUDA 副本。",
                ),
                "python -m pip check",
                when=(Kind.VERSIONS_CLASH,),
            ),
        ),
    ),
    Cause(
        "env.missing-library",
        Text(
            "A package or shared library is not installed where the job looks.",
            "任务找不到所需的包或动态库。",
        ),
        Text(
            "It is missing, or it is installed in another environment than the one that ran the job.",
            "它没有安装，或者装在了另一个环境里。",
        ),
        fixes=(
            Advice(
                Text(
                    "Install the package that provides it, with the Python that runs the job. If it is part "
                    "of your project, launch from the project's root.",
                    "用运行任务的那个 Python 安装提供该模块的包。如果它是你项目里的模块，"
                    "请从项目根目录启动。",
                ),
                "python -m pip install PACKAGE",
                when=(Kind.MODULE_MISSING,),
            ),
            Advice(
                Text(
                    "Install the library, in the version that its name shows, and put its folder on the "
                    "loader's path (PATH on Windows).",
                    "安装文件名所示版本的库，并把它所在的目录加入动态库搜索路径（Windows 上是 PATH）。",
                ),
                "export LD_LIBRARY_PATH=FOLDER:$LD_LIBRARY_PATH",
                when=(Kind.LIBRARY_MISSING,),
            ),
        ),
    ),
    Cause(
        "env.no-gpu-used",
        Text("The job is not using a GPU.", "任务没有用上 GPU。"),
        Text(
            "The framework is a CPU-only build, cannot load its CUDA libraries, or is shown no card.",
            "框架是纯 CPU 版本、加载不了 CUDA 库，或者看不到任何显卡。",
        ),
        fixes=(
            Advice(
                Text(
                    "See whether the framework finds the card. If not, install its GPU build, and check "
                    "CUDA_VISIBLE_DEVICES and the container's --gpus.",
                    "确认框架能否找到显卡。如果不能，请安装 GPU 版本，"
                    "并检查 CUDA_VISIBLE_DEVICES 和容器的 --gpus 参数。",
                ),
                LIST_GPUS,
            ),
        ),
    ),
    Cause(
        "env.download",
        Text("A download failed.", "下载失败。"),
        Text(
            "This machine cannot reach the server, or the name or the access token is wrong.",
            "这台机器连不上服务器，或者名称、访问令牌有误。",
        ),
        fixes=(
            Advice(
                Text(
                    "Download the file where you can, copy it here and pass its local path. Or set a proxy "
                    "or mirror, and log in if the file is gated.",
                    "在能联网的地方下载好，拷贝过来并使用本地路径；或者配置代理、镜像，"
                    "受限的文件还需要先登录。",
                )
            ),
        ),
    ),
    Cause(
        "env.extension-build",
        Text("A C++ or CUDA extension failed to compile.", "C++ 或 CUDA 扩展编译失败。"),
        Text(
            "A compiler or header is missing, or its version does not suit the framework. The compiler's "
            "first error says which.",
            "缺少编译器或头文件，或者其版本与框架不匹配。编译器报的第一个错误会说明是哪一种。",
        ),
        fixes=(
            Advice(
                Text(
                    "Install a prebuilt wheel, or the CUDA toolkit that the framework was built with, a "
                    "compiler that it supports, and ninja.",
                    "安装预编译的 wheel；或者安装与框架一致的 CUDA Toolkit、它支持的编译器以及 ninja。",
                ),
                "nvcc --version && c++ --version",
            ),
        ),
    ),
    Cause(
        "env.unsupported-operator",
        Text(
            "An operator is not available for this device, type or mode.",
            "某个算子不支持当前的设备、数据类型或模式。",
        ),
        Text("The framework has no kernel for this combination.", "框架没有实现这种组合的 kernel。"),
        fixes=(
            Advice(
                Text(
                    "Run that one operator in float32 or on another device, replace it, or upgrade the "
                    "framework.",
                    "让该算子单独用 float32 或换到其他设备上运行，或者替换该算子、升级框架。",
                ),
                changes_results=True,
            ),
        ),
    ),
)
