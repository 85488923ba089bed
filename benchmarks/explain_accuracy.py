"""Scores `explain` on a folder of labelled logs: NAME.log, and NAME.json with its cause.

python benchmarks/explain_accuracy.py tests/explain/labelled
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import trainmend


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    tally: Counter[str] = Counter()
    for path in sorted(parser.parse_args().folder.glob("*.log")):
        label = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
        diagnosis = trainmend.explain(path, lang="en")
        is_right = diagnosis.cause in (label["cause"], *label["also_accept"])
        group = "decidable" if label["decidable"] else "undecidable"
        tally.update(
            {
                "logs": 1,
                group: 1,
                f"{group}, first cause right": int(is_right),
                "wrong while certain": int(not is_right and diagnosis.confidence == "certain"),
                "healthy": int(label["cause"] == "none"),
                "healthy, not called none": int(label["cause"] == "none" and not is_right),
            }
        )
        if not is_right:
            print(f"{path.name}: {diagnosis.cause} ({diagnosis.confidence}), labelled {label['cause']}")
    for name, count in sorted(tally.items()):
        print(f"{count:5} {name}")


if __name__ == "__main__":
    main()
