"""Reading Edge Impulse's data acquisition format, as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from packgrad.data.columns import Columns
from packgrad.data.contents import Opened, Request, Table
from packgrad.data.mending import how_to_mend, mended
from packgrad.data.source import File, Source
from packgrad.support.wording import shown

_OTHER_JSON = (
    "the only JSON that is read is Edge Impulse's, whose payload has interval_ms, sensors and "
    "values; save other tables as CSV"
)


def open_edge_impulse(file: File, request: Request) -> Opened:
    encoding = Source(file.path, request.encoding).encoding
    try:
        text = Path(file.path).read_text(encoding, "replace").lstrip("\ufeff")
        payload = json.loads(text, parse_int=float)["payload"]
        names = [str(sensor["name"]) for sensor in payload["sensors"]]
        is_sound = {sensor.get("units") for sensor in payload["sensors"]} == {"wav"}
        rate = 1000 / payload["interval_ms"]
        # The readings of a single sensor need not be lists.
        rows = [row if isinstance(row, list) else [row] for row in payload["values"]]
    except json.JSONDecodeError as error:
        problem = _OTHER_JSON if error.msg == "Extra data" else f"damaged JSON: {error.msg}"
        raise file.error(problem, error.lineno) from None
    except (KeyError, TypeError, ZeroDivisionError, RecursionError):
        raise file.error(_OTHER_JSON) from None
    if not rows or not 0 < rate < math.inf:
        raise file.error("expected values, and an interval_ms above 0")

    def read(_: Sequence[int], kept: Sequence[int]) -> Table:
        values = np.full((len(rows), len(kept)), np.nan)
        for index, row in enumerate(rows):
            if len(row) == len(names):
                values[index] = [row[i] if isinstance(row[i], float) else np.nan for i in kept]
        if request.strict and not (whole := np.isfinite(values).all(axis=1)).all():
            raise file.error(
                f"expected a number for each of {len(names)} sensors, but row {whole.argmin() + 1} "
                f"of the values is {shown(json.dumps(rows[whole.argmin()]))}; {how_to_mend()}"
            )
        table = Table(values, None, [names[i] for i in kept], None, sample_rate=rate)
        if is_sound:
            sound = values.astype(np.float32)
            table = replace(table, values=sound, sample_rate=round(rate), is_sound=True)
        return mended(file, table, request.bad_rows)[0]

    return Opened(Columns(file, names, len(names)), read)
