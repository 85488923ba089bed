"""What `Fast` tells its owner.

| Event | When | Values |
|---|---|---|
| layout | A model has settled on channels-last. | `model`, `layout`, `ratio` (None where it is not timed) |
| compiling | Just before the wait. | `block`, `number`, `total` |
| compiled | At the end, if anything paid. | `blocks`, `kinds`, `total`, `ratio`, `seconds` |
| gave-up | At the end, if nothing did. | `reason`, `detail` |

A ratio is the new time over the old, of that model or of those blocks alone.
"""

from collections.abc import Callable
from typing import Literal

Tell = Callable[[Literal["layout", "compiling", "compiled", "gave-up"], dict[str, object]], None]
Reason = Literal[
    "old-torch", "own-compile", "no-blocks", "no-compiler", "failed", "double-backward", "shapes", "no-gain"
]
