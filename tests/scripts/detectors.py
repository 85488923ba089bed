"""torchvision's detectors, on lists of images that differ in size and in their number of boxes."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign


def _parts():
    backbone = nn.Sequential(
        *(Conv2dNormActivation(width, 16, stride=stride) for width, stride in ((3, 2), (16, 2), (16, 1)))
    )
    backbone.out_channels = 16
    return backbone, AnchorGenerator(((16, 32),), ((0.5, 1.0),))


def faster_rcnn():
    backbone, anchors = _parts()
    return detection.FasterRCNN(
        backbone,
        num_classes=3,
        min_size=64,
        max_size=96,
        rpn_anchor_generator=anchors,
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_batch_size_per_image=16,
    )


def retinanet():
    backbone, anchors = _parts()
    return detection.RetinaNet(backbone, num_classes=3, min_size=64, max_size=96, anchor_generator=anchors)


def ssdlite():
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    model.transform.fixed_size = (96, 96)
    return model


def _sample():
    count = int(torch.randint(1, 4, ()))
    corners = 24 * torch.rand(count, 2)
    boxes = torch.cat([corners, corners + 12 + 16 * torch.rand(count, 2)], 1)
    image = torch.rand(3, *torch.randint(56, 80, (2,)).tolist())
    return image, {"boxes": boxes, "labels": torch.randint(1, 3, (count,))}


def train(build):
    model = build()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    results = []
    for _ in range(3):
        images, targets = zip(_sample(), _sample(), strict=True)
        losses = model(list(images), list(targets))
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        results += losses.values()
    with torch.no_grad():
        results += model.eval()([images[0]])[0].values()
    return [*results, *model.state_dict().values()]
