"""Every kind of finding, in the order in which they are shown. The names are public, in the JSON."""

from typing import NamedTuple

from trainmend.datasets.result import Severity
from trainmend.language import Text


class Kind(NamedTuple):
    cause: str
    severity: Severity
    title: Text
    advice: Text


_PATH, _FILE, _RANGE = "data.missing-path", "data.unreadable-file", "data.label-range"
_ANNOTATION, _SHAPE = "data.bad-annotation", "data.inconsistent-shape"
_FETCH_AGAIN = Text(
    "Copy or download the file again, or leave it out.", "重新复制或下载该文件，或者不再使用它。"
)
_MEND_THE_BOX = Text("Correct the box, or delete it.", "修正或删除该标注框。")

KINDS = {
    "no-samples": Kind(
        "data.empty-dataset",
        "error",
        Text("No samples", "没有样本"),
        Text("Check the path, and that the data was unpacked.", "检查路径是否正确、数据是否已解压。"),
    ),
    "missing-file": Kind(
        _PATH,
        "error",
        Text("Missing file", "文件不存在"),
        Text("Correct the path, or put the file there.", "改正路径，或把文件放到该位置。"),
    ),
    "empty-image": Kind(_FILE, "error", Text("Empty file", "空文件"), _FETCH_AGAIN),
    "truncated-image": Kind(_FILE, "error", Text("Truncated image", "图片不完整"), _FETCH_AGAIN),
    "damaged-image": Kind(
        _FILE,
        "error",
        Text("Damaged image", "图片已损坏"),
        Text(
            "Replace it with a good copy. Some loaders stop on it, and others train on garbled pixels.",
            "用完好的副本替换。有的加载器会报错，有的会直接拿错乱的像素训练。",
        ),
    ),
    "not-an-image": Kind(_FILE, "error", Text("Not an image", "不是图片"), _FETCH_AGAIN),
    "too-many-pixels": Kind(
        _FILE,
        "error",
        Text("Image past the pixel limit", "图片超过像素上限"),
        Text(
            "Scale it down or cut it into tiles. If your loader takes it, raise --max-pixels.",
            "把它缩小或切块。如果你的加载器能处理，请调高 --max-pixels。",
        ),
    ),
    "unreadable-file": Kind(
        _FILE,
        "error",
        Text("Unreadable file", "文件无法读取"),
        Text("Check its permissions, and where its links lead.", "检查它的权限，以及链接指向哪里。"),
    ),
    "symlink-loop": Kind(
        _FILE,
        "error",
        Text("Symlink loop", "符号链接循环"),
        Text(
            "Remove the link: a loader that follows it reads the same files again and again.",
            "删除该链接：跟随它的加载器会反复读取同样的文件。",
        ),
    ),
    "malformed": Kind(
        _ANNOTATION,
        "error",
        Text("Malformed line or annotation", "行或标注的格式有误"),
        Text("Correct it, or delete it.", "修正或删除它。"),
    ),
    "counted-from-one": Kind(
        _RANGE,
        "error",
        Text("Classes counted from 1", "类别从 1 开始编号"),
        Text(
            "Subtract 1 from every label. If class 0 is meant to be unused, give --classes with it counted.",
            "把所有标签减 1。如果本来就不使用类别 0，请用 --classes 给出包含它的类别数。",
        ),
    ),
    "label-range": Kind(
        _RANGE,
        "error",
        Text("Label outside the classes", "标签超出类别范围"),
        Text("Correct the label, or the classes.", "改正标签，或改正类别设置。"),
    ),
    "box-not-finite": Kind(
        _ANNOTATION, "error", Text("Box with NaN or infinity", "标注框含 NaN 或无穷大"), _MEND_THE_BOX
    ),
    "box-not-normalised": Kind(
        _ANNOTATION,
        "error",
        Text("Box in the wrong unit", "标注框的单位不对"),
        Text(
            "YOLO takes fractions of the image's width and height. COCO and VOC take pixels.",
            "YOLO 使用相对于图片宽高的比例，COCO 和 VOC 使用像素。",
        ),
    ),
    "box-inverted": Kind(_ANNOTATION, "error", Text("Inverted box", "标注框的角点颠倒"), _MEND_THE_BOX),
    "box-empty": Kind(_ANNOTATION, "error", Text("Empty box", "标注框面积为零"), _MEND_THE_BOX),
    "box-outside": Kind(
        _ANNOTATION,
        "error",
        Text("Box outside its image", "标注框超出图片"),
        Text(
            "Clip it to the image. If most boxes are so, corners and sizes were probably mixed up.",
            "把它裁剪到图片范围内。如果多数框都是这样，多半是把角点坐标和宽高弄混了。",
        ),
    ),
    "wrong-size": Kind(
        _ANNOTATION,
        "error",
        Text("Annotated size that is not the image's", "标注的尺寸与图片不符"),
        Text(
            "Correct the size. If the image was resized after labelling, scale its boxes too.",
            "改正尺寸。如果图片在标注之后缩放过，标注框也要一起缩放。",
        ),
    ),
    "mask-size": Kind(
        _SHAPE,
        "error",
        Text("Mask of another size", "掩码与图片尺寸不同"),
        Text(
            "Export the mask again, or resize it by nearest neighbour.",
            "重新导出掩码，或用最近邻插值缩放它。",
        ),
    ),
    "mask-channels": Kind(
        _SHAPE,
        "error",
        Text("Mask in colour", "掩码是彩色图片"),
        Text("Save it with one channel, of class numbers.", "把它保存为单通道、像素值为类别编号的图片。"),
    ),
    "no-image": Kind(
        _ANNOTATION,
        "error",
        Text("Annotation for no image", "标注没有对应的图片"),
        Text("Add the image, or delete the annotation.", "补上图片，或删除该标注。"),
    ),
    "repeated-id": Kind(
        _ANNOTATION,
        "error",
        Text("Repeated id", "id 重复"),
        Text(
            "Give each its own id: loaders index by it, so one takes the other's place.",
            "给每一项不同的 id：加载器按 id 建索引，重复的会互相覆盖。",
        ),
    ),
    "no-targets": Kind(
        "data.empty-batch",
        "warning",
        Text("Sample with no targets", "样本没有目标"),
        Text(
            "Label them, or make sure that the loss can take a batch with no targets.",
            "给它们补上标注，或确认损失函数能处理没有目标的 batch。",
        ),
    ),
    "no-labels": Kind(
        _ANNOTATION,
        "warning",
        Text("No labels found", "没有找到标签"),
        Text(
            "If there should be some, give the file that holds them. In a table, name their column `label`.",
            "如果本应有标签，请指定存放标签的文件。表格中的标签列请命名为 `label`。",
        ),
    ),
    "empty-class": Kind(
        "data.empty-dataset",
        "warning",
        Text("Empty class", "类别没有样本"),
        Text("Add samples of it, or remove the class.", "补充该类别的样本，或去掉这个类别。"),
    ),
    "missing-split": Kind(
        _PATH,
        "warning",
        Text("Missing split", "缺少数据划分"),
        Text(
            "Add it, or take it out of the settings: a job may look for it only after its first epoch.",
            "补上它，或从配置中去掉它：任务可能在第一个 epoch 之后才去读取它。",
        ),
    ),
    "odd-mode": Kind(
        _SHAPE,
        "warning",
        Text("Image with other channels or depth", "图片的通道或位深与其他图片不同"),
        Text(
            'Have the loader convert every image, as with .convert("RGB"). Rescale 16-bit ones first.',
            '让加载器统一转换所有图片，例如 .convert("RGB")。16 位的图片要先缩放数值范围。',
        ),
    ),
    "exif-rotation": Kind(
        _ANNOTATION,
        "warning",
        Text("EXIF rotation against the annotated size", "EXIF 旋转与标注的尺寸不一致"),
        Text(
            "Save the image as it was labelled, without the tag: OpenCV applies it, and Pillow does not.",
            "按标注时的方向重新保存图片，并去掉该标记：OpenCV 会应用它，而 Pillow 不会。",
        ),
    ),
    "split-overlap": Kind(
        "data.leakage",
        "warning",
        Text("Same sample in training and evaluation", "同一样本同时用于训练和评估"),
        Text(
            "Keep it in one split only, or the scores will flatter.",
            "只把它保留在一个划分里，否则评估结果会虚高。",
        ),
    ),
    "long-record": Kind(
        "data.long-record",
        "warning",
        Text("Very long record", "记录过长"),
        Text(
            "Truncate or split it: its whole batch is padded to its length.",
            "截断或拆分它：整个 batch 都会被填充到它的长度。",
        ),
    ),
    "ambiguous": Kind(
        _PATH,
        "warning",
        Text("Ambiguous paths", "路径有歧义"),
        Text("Give --image-root.", "请指定 --image-root。"),
    ),
}
