"""The library's errors give advice as Python. This spells it as options."""

from __future__ import annotations

import re

_OPTIONS = {
    r"micro_batch=1": "--micro-batch 1",
    r"weights, grads and state '(\S+)'": r"--weights \1 --grads \1 --state \1",
    r"set_precision\(saved='(\S+)'\)": r"--saved \1",
    r"freeze\('weight'\)": "--bias-only",
    r"model\[:(\d+)\]\.freeze\(\)": r"--freeze \1",
    r"header=True": "--header",
    r"header=False": "--no-header",
    r"header=([0-9]+)": r"--header-line \1",
    r"header=(?= )": "--header-line",
    r"(delimiter|decimal)=('.')": r"--\1 \2",
    r"(delimiter|decimal|encoding|label|ignore)=(?=[ ,;]|$)": r"--\1",
}


def as_options(message: str) -> str:
    for python, option in _OPTIONS.items():
        # After a space only, which leaves alone a folder or a quoted cell that looks the same.
        message = re.sub(f"(?<= ){python}", option, message)
    return message
