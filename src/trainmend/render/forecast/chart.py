"""Memory over the step, as inline SVG.

The drawing stretches to any width. Its words are HTML laid over it, so they keep their size on a phone.
"""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from trainmend.forecast.result import Plan
from trainmend.language import Text
from trainmend.memory.recording import Phase
from trainmend.render.forecast.outline import KIND_NAMES
from trainmend.sizes import GIB, KIB, MIB, format_size

_PHASES: dict[Phase, Text] = {
    "setup": Text("setup", "初始化"),
    "forward": Text("forward", "前向"),
    "backward": Text("backward", "反向"),
    "update": Text("update", "更新"),
    "validation": Text("validation", "验证"),
}
_RESERVED = Text("reserved by the allocator", "分配器保留的显存")
_LIMIT = Text("limit {size}", "上限 {size}")
_FAR_LIMIT = Text("limit {size} ↑", "上限 {size} ↑")
_PEAK = Text("peak {size}", "峰值 {size}")
_CAPTION = Text(
    "GPU memory, operator by operator. The limit is {capacity} less {context} of CUDA context.",
    "按算子执行顺序显示的显存占用。上限为 {capacity} 减去 {context} 的 CUDA 上下文。",
)
_HEIGHT = 1000
_IN_VIEW = 4  # a limit more than so many times the job's use would flatten the drawing

# Okabe and Ito's colours, which people with any common colour blindness can tell apart.
STYLE = """
.chart { --parameters: #0072b2; --gradients: #56b4e9; --optimizer: #009e73; --activations: #e69f00;
  --other: #cc79a7; --limit: #d55e00; margin: 1.6rem 0 0; font-size: .8rem; }
.plot { position: relative; height: clamp(14rem, 42vw, 21rem); margin-left: 3.6rem; }
.plot svg { display: block; width: 100%; height: 100%; overflow: visible; }
.plot path { vector-effect: non-scaling-stroke; }
.plot > span { position: absolute; white-space: nowrap; line-height: 1.3; }
.grid { stroke: #8885; }
.reserved { fill: none; stroke: currentColor; stroke-width: 1.5; opacity: .75; }
.limit { stroke: var(--limit); stroke-width: 2.5; stroke-dasharray: 8 4; }
.tick { right: calc(100% + .4rem); transform: translateY(50%); opacity: .75; }
.flag { background: Canvas; color: CanvasText; border-radius: 3px; font-weight: 600; padding: 0 .3rem; }
.limit-flag { border: 1px solid var(--limit); margin: 3px; }
.peak-flag { margin: 0 9px; transform: translateY(50%); border: 1px solid #888; }
.peak { width: 8px; height: 8px; border: 2px solid Canvas; border-radius: 50%; background: CanvasText;
  transform: translate(-50%, 50%); }
.phases { display: flex; margin-left: 3.6rem; border-top: 1px solid; }
.phases span { flex: 0 0 auto; box-sizing: border-box; height: 1.6em; border-left: 1px solid #888;
  container-type: inline-size; text-align: center; overflow: hidden; white-space: nowrap; }
.phases b { font-weight: normal; }
@container (max-width: 3.6rem) { .phases b { font-size: .6rem; } }
@container (max-width: 2.7rem) { .phases .long { display: none; } }
@container (max-width: 1.9rem) { .phases b { display: none; } }
.legend { display: flex; flex-wrap: wrap; gap: .1rem 1rem; margin: .6rem 0 .2rem; }
.legend i { display: inline-block; width: .8rem; height: .8rem; margin-right: .3rem; vertical-align: -.1rem; }
.legend .line { height: 2px; vertical-align: .2rem; background: currentColor; }
figcaption { opacity: .75; }
"""


def chart(plan: Plan) -> str:
    samples = plan._timeline
    if not plan.peak_allocated:
        return ""

    def say(text: Text, **values: object) -> str:
        return escape(text.fill(**values).in_language(plan.language))

    limit = max(0, plan.capacity - plan.context)
    most = max(sample.reserved for sample in samples)
    in_view = limit <= most * _IN_VIEW
    top = max(most, limit if in_view else 0) * 1.12
    width = len(samples)

    def height(size: float) -> float:
        return round(_HEIGHT * (1 - size / top), 1)

    def above(size: float) -> str:
        return f"bottom:{size / top:.2%}"

    ticks = range(0, int(top), _tick(top))
    shapes = [f'<path class="grid" d="{"".join(f"M0 {height(tick)}H{width}" for tick in ticks)}"/>']
    words = [
        f'<span class="tick" style="{above(tick)}">{format_size(tick) if tick else 0}</span>'
        for tick in ticks
    ]
    # Each kind is drawn from the floor, over those above it, so that no seam shows between them.
    for depth, kind in reversed(list(enumerate(KIND_NAMES, 1))):
        edge = _stairs([height(sum(sample.sizes[:depth])) for sample in samples])
        shapes.append(f'<path id="{kind}" style="fill:var(--{kind})" d="M0 {_HEIGHT}V{edge}V{_HEIGHT}Z"/>')
    shapes.append(
        f'<path class="reserved" d="M0 {_stairs([height(sample.reserved) for sample in samples])}"/>'
    )

    fullest = max(range(width), key=lambda index: sum(samples[index].sizes))
    across = (fullest + 0.5) / width
    # The peak's label goes on its roomier side, unless that would meet the limit's, which keeps to an edge.
    side = f"right:{1 - across:.2%}" if across > 0.5 else f"left:{across:.2%}"
    level = above(plan.peak_allocated)
    words.append(f'<span class="peak" style="{level};left:{across:.2%}"></span>')
    label = say(_PEAK, size=format_size(plan.peak_allocated))
    words.append(f'<span class="flag peak-flag" style="{level};{side}">{label}</span>')
    edge = "left:0" if across > 0.5 else "right:0"
    if in_view:
        shapes.append(f'<path class="limit" d="M0 {height(limit)}H{width}"/>')
        just_under_peak = 0 < plan.peak_allocated - limit < top / 6
        place = f"top:{1 - limit / top:.2%}" if just_under_peak else above(limit)
    else:
        place = "top:-.8rem"
    label = say(_LIMIT if in_view else _FAR_LIMIT, size=format_size(limit))
    words.append(f'<span class="flag limit-flag" style="{place};{edge}">{label}</span>')

    phases = "".join(
        f'<span style="width:{len(list(run)) / width:.3%}" title="{say(_PHASES[phase])}">'
        f'<b class="{"long" if len(say(_PHASES[phase])) > 6 else "short"}">{say(_PHASES[phase])}</b></span>'
        for phase, run in groupby(sample.phase for sample in samples)
    )
    legend = [
        f'<span><i style="background:var(--{kind})"></i>{say(name)}</span>'
        for kind, name in KIND_NAMES.items()
    ]
    legend.append(f'<span><i class="line"></i>{say(_RESERVED)}</span>')
    caption = say(_CAPTION, capacity=format_size(plan.capacity), context=format_size(plan.context))
    return "\n".join(
        [
            '<figure class="chart">\n<div class="plot">',
            f'<svg viewBox="0 0 {width} {_HEIGHT}" preserveAspectRatio="none" role="img" '
            f'aria-label="{caption}">',
            *shapes,
            "</svg>",
            *words,
            f'</div>\n<div class="phases">{phases}</div>',
            f'<div class="legend">{"".join(legend)}</div>',
            f"<figcaption>{caption}</figcaption>\n</figure>\n",
        ]
    )


def _stairs(heights: Sequence[float]) -> str:
    """The rest of a path that has just been told to move or rise: its first height, then level stretches."""

    def stretches() -> Iterator[str]:
        across = 0
        for height, run in groupby(heights):
            across += len(list(run))
            yield f"{height}H{across}"

    return "V".join(stretches())


def _tick(top: float) -> int:
    """A round size, of which two to five fit under `top`."""
    steps = (unit * step for unit in (1, KIB, MIB, GIB) for step in (1, 2, 5, 10, 20, 50, 100, 200, 500))
    return next((step for step in steps if top / step <= 6), 1 << int(top / 3).bit_length())
