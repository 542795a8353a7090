"""`raymr bench --faults`: what a killed process, the journal and the checksums cost."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from .answers import read_answer
from .engines import RAYMR
from .measuring import Case
from .process import EngineProcess, Failed, TimedOut

VICTIMS = ("worker", "coordinator")


def measure(text: Case, records: Case, output: Path, repeat: int, timeout: float) -> int:
    """Runs each kill next to a clean run, prints the medians, and returns the exit code."""
    engine = EngineProcess(replace(RAYMR, module="on_raymr_with_faults"), timeout)
    seconds: dict[str, list[float]] = {name: [] for name in ("clean", *VICTIMS)}
    answers = set()

    def run(name: str, files: list[Path]) -> float:
        shutil.rmtree(output, ignore_errors=True)
        return engine.run(name, files, output)

    try:
        for _ in range(repeat):
            for name in (VICTIMS[0], "clean", VICTIMS[1]):
                run("clean", text.warm_up)  # A process that the last run replaced is warm again.
                seconds[name].append(run(name, text.files))
                answers.add(read_answer(output, text.workload))
                print(f"{name}: {seconds[name][-1]:.2f} s", file=sys.stderr)
        shares = [run("safeguards", records.files) for _ in range(repeat)]
    except (Failed, TimedOut) as error:
        print(f"raymr failed: {error}", file=sys.stderr)
        return 1
    finally:
        engine.close()
    print(f"word count with no fault: {median(seconds['clean']):.1f} s")
    for victim in VICTIMS:
        added = [hurt / clean - 1 for hurt, clean in zip(seconds[victim], seconds["clean"])]
        print(f"a killed {victim} adds: {_spread(added)}")
    print(f"journal and checksums in a sort: {_spread(shares)}")
    print(f"Medians of {repeat}. The answers {'agree' if len(answers) == 1 else 'differ'}.")
    return 0 if len(answers) == 1 else 1


def _spread(shares: list[float]) -> str:
    return f"{median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
