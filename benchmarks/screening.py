"""How much screening withholds: of the labelled cases, and of the turns in a LoCoMo file.

python benchmarks/screening.py [locomo.json]
"""

import argparse
import json
import re
from pathlib import Path
from time import process_time

from greenroom.runtime.knowledge.screening import screen

CASES = Path(__file__).parents[1] / "tests/knowledge" / "screening_cases.json"


def filled_in(case):
    """Keys are made up here, so that no file holds anything that looks like one."""
    return re.sub(r"\{\{(\d+)\}\}", lambda gap: ("FAKE0" * 20)[: int(gap[1])], case)


def turns_in(path):
    return [
        turn["text"]
        for sample in json.loads(path.read_bytes())
        for name, session in sample["conversation"].items()
        if re.fullmatch(r"session_\d+", name)
        for turn in session
    ]


def report(name, texts):
    withheld = sum(screen(text) is not None for text in texts)
    print(f"{name:<26}{withheld:>4} of {len(texts):>5,} withheld ({withheld / len(texts):.2%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo", type=Path, nargs="?")
    locomo = parser.parse_args().locomo
    cases = json.loads(CASES.read_bytes())
    for part in ("tuning", "held_out"):
        for label, texts in cases[part].items():
            report(f"{part}, {label}", [filled_in(text) for text in texts])
    if locomo:
        turns = turns_in(locomo)
        started = process_time()
        report("LoCoMo turns", turns)
        print(f"{(process_time() - started) / len(turns) * 1000:.2f} ms of CPU a turn")


if __name__ == "__main__":
    main()
