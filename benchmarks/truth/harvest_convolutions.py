"""List the convolutions of well-known image and video models, for sweep_cudnn.py. Needs no GPU.

python benchmarks/truth/harvest_convolutions.py LAYERS.jsonl
"""

import json
import sys
from pathlib import Path

import timm
import torch
import torchvision

TIMM = """
resnet18 resnet50 resnet50d resnext50_32x4d wide_resnet50_2 seresnet50 vgg16 densenet121 efficientnet_b0
efficientnet_b3 tf_efficientnetv2_s mobilenetv2_100 mobilenetv3_large_100 convnext_tiny convnext_base
regnety_032 regnetx_016 inception_v3 xception41 cspdarknet53 repvgg_a2 res2net50_26w_4s dla34
ghostnet_100 mixnet_m rexnet_100 vit_base_patch16_224 vit_small_patch32_224 convmixer_768_32
poolformer_s12 mobilevit_s resnest26d dpn68 vovnet39a hgnetv2_b2 inception_next_tiny pvt_v2_b1
mobilenetv4_conv_medium edgenext_small fastvit_t8 nfnet_l0
"""
TORCHVISION = {
    "alexnet": (3, 224, 224),
    "squeezenet1_1": (3, 224, 224),
    "shufflenet_v2_x1_0": (3, 224, 224),
    "googlenet": (3, 224, 224),
    "deeplabv3_resnet50": (3, 512, 512),
    "lraspp_mobilenet_v3_large": (3, 512, 512),
    "r3d_18": (3, 16, 112, 112),
    "r2plus1d_18": (3, 16, 112, 112),
    "mc3_18": (3, 16, 112, 112),
    "s3d": (3, 16, 224, 224),
}


def layers(model, shape):
    found = {}

    def note(module, inputs):
        layer = {
            "channels": [module.in_channels, module.out_channels],
            "size": list(inputs[0].shape[2:]),
            "kernel": module.kernel_size,
            "stride": module.stride,
            "padding": module.padding,
            "dilation": module.dilation,
            "groups": module.groups,
        }
        found[json.dumps(layer)] = layer

    for module in model.modules():
        if isinstance(module, (torch.nn.Conv2d, torch.nn.Conv3d)) and not isinstance(module.padding, str):
            module.register_forward_pre_hook(note)
    with torch.no_grad():
        model.eval()(torch.empty(1, *shape, device="meta"))
    return list(found.values())


def build(name):
    with torch.device("meta"):
        if name not in TORCHVISION:
            model = timm.create_model(name)
            return model, model.pretrained_cfg["input_size"]
        options = {"weights_backbone": None} if TORCHVISION[name][1] == 512 else {}
        return torchvision.models.get_model(name, **options), TORCHVISION[name]


if __name__ == "__main__":
    with Path(sys.argv[1]).open("w") as out:
        for name in [*TORCHVISION, *TIMM.split()]:
            try:
                print(json.dumps({"model": name, "layers": layers(*build(name))}), file=out, flush=True)
            except Exception as error:
                print(name, error, file=sys.stderr)
